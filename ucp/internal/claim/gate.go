package claim

import (
	"runtime"
	"sync/atomic"

	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/internal/shmem"
)

const (
	gates    = 1 << 13
	gateSize = 64 // a cache line, which stays in the cache of the peer that uses the gate
)

// Gate controls a peer's direct access to a region. The peer's goroutines enter it before each
// access, and leave it afterwards. Its layout is three 32-bit words:
//
//	offset  word    meaning
//	0       shut    1 once the owner has called Shut
//	4       first   1 while the goroutine that entered first is inside
//	8       others  the number of other goroutines inside
//
// A goroutine marks itself as inside and then loads shut. The owner stores shut and then checks
// who is inside. Both have a full fence between the two steps, so at least one sees the other.
type Gate struct {
	table *Table
	shut  *atomic.Uint32
	// The goroutine that holds first can leave with a plain store, which is cheaper than the atomic add
	// that the others need.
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
	g.shut.Store(0) // first and others are not reset: a late goroutine of the last use may still leave
	return g, true
}

// Shut makes every later Enter report that the gate is closed.
func (g *Gate) Shut() { g.shut.Store(1) }

// Empty reports whether nobody is inside.
func (g *Gate) Empty() bool { return g.first.Load() == 0 && g.others.Load() == 0 }

// Free makes a gate of ours available again, once the peer has given it up.
func (g *Gate) Free() { g.table.gates.put(g.Number) }

// PeerGate returns a gate to the peer's memory. Any number is safe to pass. Any goroutine may call
// the gate's Enter and Leave at any time, even after the table's Close.
func (t *Table) PeerGate(number uint32) Gate {
	t.gateShared = true
	return t.gate(t.theirs, number)
}

// Pass records whether a goroutine entered as the first, for Leave.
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
