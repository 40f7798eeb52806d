//go:build !amd64 || race

package ntcopy

// Arm cores stop caching a long run of stores by themselves, and the race detector
// cannot see assembly.
func copyLines(dst, src []byte) { copy(dst, src) }

// Fence orders later stores after the stores of Copy. In this build they are already ordered.
func Fence() {}
