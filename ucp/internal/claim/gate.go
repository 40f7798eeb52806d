package claim

import (
	"runtime"
	"sync/atomic"

	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/internal/shmem"
)

const (
	gates    = 1 << 13
	gateSize = 64 // a cache line, which stays with the peer that passes the gate
)

// Gate is a claim that lasts, for a region: the peer's goroutines pass it around
// each access. One enters and then loads shut; the owner stores shut and then looks
// for who is inside. Both have a full fence in between, so one sees the other.
type Gate struct {
	table *Table
	shut  *atomic.Uint32
	// The first goroutine inside holds first, which it can give up with a plain
	// store. Any others are counted.
	first, others *atomic.Uint32
	// Number names the gate to the peer. It is 0 for no gate.
	Number uint32
}

func (t *Table) gate(side []byte, number uint32) Gate {
	mem := side[slots*8+number%gates*gateSize:]
	return Gate{t, shmem.Word32(mem), shmem.Word32(mem[4:]), shmem.Word32(mem[8:]), number}
}

// OpenGate returns a gate to memory of ours, or reports that all are in use.
func (t *Table) OpenGate() (Gate, bool) {
	number, ok := t.gates.take(gates)
	if !ok {
		return Gate{}, false
	}
	g := t.gate(t.ours, number)
	g.shut.Store(0) // a latecomer to its last use may still be on its way out
	return g, true
}

// Shut lets nobody in any more.
func (g *Gate) Shut() { g.shut.Store(1) }

// Empty reports whether nobody is inside.
func (g *Gate) Empty() bool { return g.first.Load() == 0 && g.others.Load() == 0 }

// Free makes a gate of ours available again, once the peer has given it up.
func (g *Gate) Free() { g.table.gates.put(g.Number) }

// PeerGate returns a gate to the peer's memory. Any number is safe, and so are its
// Enter and Leave, from any goroutine at any time.
func (t *Table) PeerGate(number uint32) Gate {
	t.gateShared = true
	return t.gate(t.theirs, number)
}

// Pass is how a goroutine entered.
type Pass bool

// Enter reports whether the gate is open. Leave follows in either case.
func (g *Gate) Enter() (Pass, bool) {
	first := g.first.CompareAndSwap(0, 1)
	if !first {
		g.others.Add(1)
	}
	return Pass(first), g.shut.Load() == 0
}

// Leave ends an access.
func (g *Gate) Leave(first Pass) {
	if first {
		fence.Release32(g.first, 0)
	} else {
		g.others.Add(^uint32(0))
	}
	runtime.KeepAlive(g.table)
}
