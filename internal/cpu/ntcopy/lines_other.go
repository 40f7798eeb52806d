//go:build !amd64 || race

package ntcopy

// Arm cores stop caching a long run of stores by themselves, and the race detector
// cannot see assembly.
func copyLines(dst, src []byte) { copy(dst, src) }

// Fence keeps later stores behind those of Copy, as they are already here.
func Fence() {}
