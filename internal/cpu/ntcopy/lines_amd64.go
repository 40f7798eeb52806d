//go:build !race

package ntcopy

// copyLines fills dst, which is one or more whole cache lines.
//
//go:noescape
func copyLines(dst, src []byte)

// Fence orders later stores after the stores of Copy.
func Fence()
