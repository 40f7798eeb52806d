//go:build !amd64 || race

package fence

import "sync/atomic"

// Release32 stores v after all earlier loads and stores.
func Release32(word *atomic.Uint32, v uint32) { word.Store(v) }

// Release64 stores v after all earlier loads and stores.
func Release64(word *atomic.Uint64, v uint64) { word.Store(v) }

// Wait keeps later atomic loads behind earlier releases, as they are already here.
func (f *Fence) Wait() { _ = &f.word }
