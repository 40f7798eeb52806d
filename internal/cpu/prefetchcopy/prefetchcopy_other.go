//go:build !amd64 || race

package prefetchcopy

// The race detector cannot see assembly, and no Arm core has been measured.
func copyPrefetched(_, _ []byte, _ bool) int { return 0 }
