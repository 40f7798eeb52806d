//go:build !race

package fence

import (
	"sync/atomic"
	"unsafe"
)

// An x86 core never moves a store ahead of an earlier load or store, and neither does the
// compiler, so a plain store is a release store.

// Release32 stores v after all earlier loads and stores.
func Release32(word *atomic.Uint32, v uint32) { *(*uint32)(unsafe.Pointer(word)) = v }

// Release64 stores v after all earlier loads and stores.
func Release64(word *atomic.Uint64, v uint64) { *(*uint64)(unsafe.Pointer(word)) = v }

// Wait orders later atomic loads after earlier release stores.
func (f *Fence) Wait() { f.word.Add(0) }
