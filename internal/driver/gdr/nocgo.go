//go:build !cgo

package gdr

import (
	"errors"

	"github.com/weft/weft/internal/accel"
)

var errNoCgo = errors.New("GDRCopy needs a build with cgo")

// Driver is not available without cgo.
type Driver struct{}

// Open fails.
func Open(string) (*Driver, error) { return nil, errNoCgo }

// Map fails.
func (*Driver) Map(uintptr, int) (accel.BARMapping, error) { return nil, errNoCgo }

// Close does nothing.
func (*Driver) Close() error { return nil }
