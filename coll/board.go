package coll

import (
	"fmt"
	"sync/atomic"

	"github.com/weft/weft/internal/cpu/fence"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// board is the shared memory in which the ranks of a host show each other their notes.
// Each has a panel, whose notes only it writes, but for two-shot's results:
//
//	0      4          8          12     32        128         256       1024   4096
//	| bell | sleepers | revision | auto | witness | withdrawn | arrival | desk | note of even steps | note of odd steps |
//
// In a step, a rank writes its note, stores the step's number in the note's first word,
// and waits for that number in everybody's. So a rank is at most one step ahead of
// another, and never writes a note that is being read. The number shares a cache line
// with the header and 32 bytes of payload.
type board struct {
	team
	step      uint64 // the latest that this rank has posted
	panels    []panel
	notes     [2][][]byte // by parity and member
	neighbour int
	revision  revision // the oldest of the members'
	fence     fence.Fence
	pace
}

type panel struct {
	steps          [2]*atomic.Uint64
	bell, sleepers *atomic.Uint32 // of the ranks that wait for this one
	withdrawn      *atomic.Uint64 // the number of its call that failed; its windows may then hold anything
	arrival        *atomic.Uint64 // see awaitArrivals
}

const (
	cacheLine = 64
	notesAt   = 4096
)

// revision is how a build of Weft uses a board. Ranks of several builds follow the oldest.
type revision uint32

const (
	firstRevision revision = iota
	// alignedRevision starts long payloads on a cache line, and charges one-shot for its second read.
	alignedRevision
	// returningRevision has two-shot return results in the cells of their inputs.
	returningRevision
	// factorRevision lets an offer to a GPU's driver end with the buffer of a factor.
	factorRevision
	latestRevision = factorRevision

	revisionAt = 8
	autoAt     = 12 // the word is 1 if the rank has autoDriver
)

func noteSize(capacity int) int { return (cacheLine + capacity + 2*cacheLine - 1) &^ (2*cacheLine - 1) }

// setUpBoard gives every host a board, or none. All ranks call it.
func (r *runner) setUpBoard() {
	p := &r.c.plan
	if len(p.hosts) == r.c.Size() {
		return
	}
	size := noteSize(p.Note)
	own, err := ucm.Alloc(memtype.Host, notesAt+2*size)
	var buffer ucm.Buffer
	if err == nil {
		// A rank may leave while others still read its last note.
		buffer = own.Buffer()
		shmem.Word32(own.Bytes()[revisionAt:]).Store(uint32(r.c.origin.config.revision))
		if p.gpuDriver == autoDriver {
			shmem.Word32(own.Bytes()[autoAt:]).Store(1)
		}
		shmem.FindSegment(own.Pointer(), buffer.Len()).KeepOnFree()
	}
	r.shared, err = r.share(buffer, err)
	if r.shared == nil {
		if own != nil {
			r.fail(own.Free())
		}
		r.warnUnshared("collectives", err)
		return
	}
	r.shared.allocation = own

	b := &board{team: r.host, neighbour: r.host.wrap(r.host.me + 1), revision: latestRevision, pace: newPace(r.c, r.host)}
	for member, memory := range r.shared.memory {
		if p.gpuDriver == autoDriver && shmem.Word32(memory[autoAt:]).Load() == 0 {
			p.kernelVeto = fmt.Errorf("rank %d has %s=%s, or an older Weft", r.host.ranks[member], settings.GPUDriver, noDriver)
		}
		panel := panel{bell: shmem.Word32(memory), sleepers: shmem.Word32(memory[4:]), withdrawn: shmem.Word64(memory[2*cacheLine:])}
		panel.arrival = shmem.Word64(memory[4*cacheLine:])
		for parity := range b.notes {
			note := memory[notesAt+parity*size:][:size]
			b.notes[parity], panel.steps[parity] = append(b.notes[parity], note), shmem.Word64(note)
		}
		b.panels, b.revision = append(b.panels, panel), min(b.revision, revision(shmem.Word32(memory[revisionAt:]).Load()))
	}
	p.boards = true
	r.local = (&exchange{team: r.host, capacity: p.Note, board: b})
	if len(p.hosts) == 1 {
		r.all, p.revision = r.local, b.revision
	}
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	r.c.board = b
}

// warnUnshared tells of a slow path, unless the user has turned shared memory off.
func (r *runner) warnUnshared(what string, why error) {
	if why != nil && r.ok() && r.c.usesSharedMemory() {
		r.c.origin.log.Warn("weft: "+what+" go by messages, since the ranks of a host cannot share memory", "rank", r.c.rank, "cause", why)
	}
}

func (b *board) nextNote() []byte { return b.notes[(b.step+1)%2][b.me] }

// post publishes the next note. With the fence, either a sleeper sees the step, or this
// sees the sleeper. It waits for the note's cache line, so a peer's is fetched meanwhile.
func (b *board) post() {
	b.step++
	b.syncSiblings()
	own := &b.panels[b.me]
	fence.Release64(own.steps[b.step%2], b.step)
	b.hasPosted(b.neighbour)
	b.fence.Wait()
	own.ring()
}

func (b *board) hasPosted(member int) bool { return b.panels[member].steps[b.step%2].Load() == b.step }

// readBoard returns the notes of the step, once all are there.
func (r *runner) readBoard(b *board) [][]byte {
	for member := 0; member < len(b.panels) && r.ok(); member++ {
		if member != b.me && !b.soonPosted(member) {
			r.awaitPost(b, member)
		}
	}
	b.syncSiblings()
	return b.notes[b.step%2]
}

func (b *board) withdraw(call int64) { b.panels[b.me].withdrawn.Store(uint64(call)) }

func (p *panel) ring() {
	if p.sleepers.Load() != 0 {
		p.bell.Add(1)
		futexWake(p.bell)
	}
}

// rouse makes this rank look again at why it waits.
func (b *board) rouse() {
	if p := b.sleepingAt.Load(); p != nil {
		p.ring()
	}
}
