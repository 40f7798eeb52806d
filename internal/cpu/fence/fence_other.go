//go:build !amd64 || race

package fence

import "sync/atomic"

// Release32 stores v after all earlier loads and stores.
func Release32(word *atomic.Uint32, v uint32) { word.Store(v) }

// Release64 stores v after all earlier loads and stores.
func Release64(word *atomic.Uint64, v uint64) { word.Store(v) }

// Wait orders later atomic loads after earlier release stores. In this build the stores already do so.
func (f *Fence) Wait() { _ = &f.word }
