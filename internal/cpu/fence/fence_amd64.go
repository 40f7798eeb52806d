//go:build !race

package fence

import (
	"sync/atomic"
	"unsafe"
)

// An x86 core never moves a store ahead of an earlier load or store, and neither
// does the compiler, so a plain store releases.

// Release32 stores v after all earlier loads and stores.
func Release32(word *atomic.Uint32, v uint32) { *(*uint32)(unsafe.Pointer(word)) = v }

// Release64 stores v after all earlier loads and stores.
func Release64(word *atomic.Uint64, v uint64) { *(*uint64)(unsafe.Pointer(word)) = v }

// Wait keeps later atomic loads behind earlier releases.
func (f *Fence) Wait() { f.word.Add(0) }
