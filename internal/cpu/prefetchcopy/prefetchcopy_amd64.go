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
	// step bounds the assembly, which the garbage collector has to wait for.
	step = 256 << 10
)

// copyMost returns how much it has copied. It touches no line beyond the slices, where
// another core may be at work.
func copyMost(dst, src []byte, take bool) (done int) {
	if len(dst) < 2*ahead || !cpu.X86.HasAVX2 {
		return 0
	}
	if take {
		fence.PrefetchEveryForWrite(src[:ahead], 64)
	}
	fetchStart(&dst[0], &src[0])
	done = copy(dst[:-shmem.Addr(dst)%line], src)
	for left := (len(dst) - done - ahead) &^ (line - 1); left > 0; {
		n := min(left, step)
		if take {
			takeLines(&dst[done], &src[done], n)
		} else {
			copyLines(&dst[done], &src[done], n)
		}
		done, left = done+n, left-n
	}
	return done
}

// fetchStart asks for the lines that copyLines does not.
//
//go:noescape
func fetchStart(dst, src *byte)

//go:noescape
func copyLines(dst, src *byte, n int)

//go:noescape
func takeLines(dst, src *byte, n int)
