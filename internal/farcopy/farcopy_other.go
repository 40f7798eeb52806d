//go:build !amd64 || race

package farcopy

// The race detector cannot see assembly, and no Arm core has been measured.
func copyMost(_, _ []byte) int { return 0 }
