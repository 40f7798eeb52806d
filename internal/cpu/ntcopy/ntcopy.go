// Package ntcopy copies with non-temporal stores, which do not read the destination into the
// cache. That saves a third of a copy's memory traffic, and suits a destination that is too large
// to stay in the cache anyway.
package ntcopy

import "github.com/weft/weft/internal/shmem"

const line = 64

// Copy is the built-in copy, for slices that do not overlap. Other cores may not see
// the bytes until Fence, which must follow on the same goroutine; the kernel fences
// when it moves a thread, and the runtime when it moves a goroutine.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	head := min(n, int(-shmem.Addr(dst)%line))
	tail := head + (n-head)/line*line
	copy(dst[:head], src)
	if tail > head {
		copyLines(dst[head:tail], src[head:tail])
	}
	copy(dst[tail:n], src[tail:])
	return n
}
