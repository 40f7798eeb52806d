//go:build !race

package prefetchcopy

import (
	"golang.org/x/sys/cpu"

	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/internal/shmem"
)

const (
	line  = 64
	ahead = 1024
	// step bounds one call of the assembly, which the garbage collector cannot preempt.
	step = 256 << 10
)

// copyPrefetched copies the start of src, and returns how many bytes it has copied. It prefetches
// no cache line beyond the slices, which another core may be using.
func copyPrefetched(dst, src []byte, exclusive bool) (done int) {
	if len(dst) < 2*ahead || !cpu.X86.HasAVX2 {
		return 0
	}
	if exclusive {
		fence.PrefetchEveryForWrite(src[:ahead], 64)
	}
	prefetchStart(&dst[0], &src[0])
	done = copy(dst[:-shmem.Addr(dst)%line], src)
	for left := (len(dst) - done - ahead) &^ (line - 1); left > 0; {
		n := min(left, step)
		if exclusive {
			copyLinesExclusive(&dst[done], &src[done], n)
		} else {
			copyLines(&dst[done], &src[done], n)
		}
		done += n
		left -= n
	}
	return done
}

// prefetchStart prefetches the first cache lines, which copyLines does not.
//
//go:noescape
func prefetchStart(dst, src *byte)

//go:noescape
func copyLines(dst, src *byte, n int)

//go:noescape
func copyLinesExclusive(dst, src *byte, n int)
