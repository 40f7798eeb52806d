package coll

import (
	"fmt"
	"os"

	"github.com/weft/weft/internal/shmem"
)

// witness is the [vote.Witness] of ranks that share a host: two words of shared memory.
//
//	0       4
//	| claim | number of ranks that have mapped it |
//
// A half that goes on sets claim before it decides. The word outlives that half's processes, so
// the other half can tell ranks that died from ranks that went on and have exited since.
type witness struct {
	memory []byte
	ranks  int
}

const (
	witnessSize = 8
	// witnessAt is its place in rank 0's panel of the board.
	witnessAt = 32
)

// The values of the claim word.
const (
	unclaimed uint32 = iota
	claimedWithRankZero
	claimedWithoutRankZero
)

// Claim implements [vote.Witness].
func (w witness) Claim(withRankZero bool) bool {
	claim, mapped := shmem.Word32(w.memory), shmem.Word32(w.memory[4:])
	wanted := claimedWithRankZero
	if !withRankZero {
		if int(mapped.Load()) < w.ranks {
			return false // a rank without the witness assumes that the half with rank 0 wins
		}
		wanted = claimedWithoutRankZero
	}
	claim.CompareAndSwap(unclaimed, wanted)
	return claim.Load() == wanted
}

// setUpWitness gives the Comm a witness, if it can split into halves on one host. All ranks call it.
func (r *runner) setUpWitness() {
	c := r.c
	if !r.ok() || c.Size()%2 != 0 || len(c.plan.hosts) != 1 {
		return
	}
	w := witness{ranks: c.Size()}
	if r.shared != nil {
		w.memory = r.shared.memory[0][witnessAt:][:witnessSize]
	} else {
		r.witnessMemory = r.shareWitness()
		w.memory = r.witnessMemory
	}
	if w.memory == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.voter.SetWitness(w)
	shmem.Word32(w.memory[4:]).Add(1)
}

// shareWitness is for ranks without a board. Rank 0 makes a memfd, and the others open it
// through /proc. It returns nil where that fails, for example in another PID namespace.
func (r *runner) shareWitness() (memory []byte) {
	name, fd := "weft-witness-"+r.c.fingerprint, -1
	if r.c.rank == 0 {
		file, own, err := shmem.Create(name, witnessSize)
		if err == nil {
			defer file.Close()
			fd, memory = int(file.Fd()), own
		}
	}
	all := r.tellAll(os.Getpid(), fd)
	if r.ok() && r.c.rank != 0 {
		memory = mapWitness(fmt.Sprintf("/proc/%d/fd/%d", all[0][0], all[0][1]), name)
	}
	r.tellAll() // rank 0 keeps the file open until all have mapped it
	return memory
}

func mapWitness(path, name string) []byte {
	// In another PID namespace, the path could be any file of an unrelated process.
	if target, err := os.Readlink(path); err != nil || target != "/memfd:"+name+" (deleted)" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	memory, err := shmem.Map(file, witnessSize)
	if err != nil {
		return nil
	}
	return memory
}
