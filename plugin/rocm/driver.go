//go:build cgo

package rocm

import (
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/driver/hip"
)

func init() { accel.Register(accel.ROCm, hip.Load) }
