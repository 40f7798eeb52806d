//go:build !race

package ntcopy

// copyLines fills dst, which is one or more whole cache lines.
//
//go:noescape
func copyLines(dst, src []byte)

// Fence keeps later stores behind those of Copy.
func Fence()
