package shm

import (
	"fmt"
	"os"
	"sync/atomic"

	"github.com/weft/weft/internal/shmem"
)

// Witness implements vote.Witness for ranks that all share one host. It decides which half of the
// ranks may go on after a Shrink. It is two words of shared memory:
//
//	0        4                                     8
//	| winner | number of ranks that have mapped it |
//
// A half sets winner before it decides to go on. The word outlives that half's processes, so the
// other half can tell ranks that died from ranks that went on and have exited since.
type Witness struct {
	Memory []byte
	Ranks  int // the size of the Comm
}

const WitnessSize = 8

// The values of winner.
const (
	noWinner uint32 = iota
	halfWithRankZero
	halfWithoutRankZero
)

func (w Witness) winner() *atomic.Uint32 { return shmem.Word32(w.Memory) }
func (w Witness) mapped() *atomic.Uint32 { return shmem.Word32(w.Memory[4:]) }

// CountRank records that this rank consults the witness.
func (w Witness) CountRank() { w.mapped().Add(1) }

// Claim reports whether the caller's half wins.
func (w Witness) Claim(withRankZero bool) bool {
	own := halfWithRankZero
	if !withRankZero {
		if int(w.mapped().Load()) < w.Ranks {
			return false // a rank without the witness assumes that the half with rank 0 wins
		}
		own = halfWithoutRankZero
	}
	w.winner().CompareAndSwap(noWinner, own)
	return w.winner().Load() == own
}

// MapWitness maps the memfd with the given name, which another process has open. It returns nil
// if that fails.
func MapWitness(pid, fd int, name string) []byte {
	path := fmt.Sprintf("/proc/%d/fd/%d", pid, fd)
	// In another PID namespace, the path could be any file of an unrelated process.
	if target, err := os.Readlink(path); err != nil || target != "/memfd:"+name+" (deleted)" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	memory, err := shmem.Map(file, WitnessSize)
	if err != nil {
		return nil
	}
	return memory
}
