// Package step has the communication from which all backends build their collectives: steps, in
// which every rank sends a small payload to all others, and messages between two ranks.
//
// Every collective begins with a step among all ranks. Each step carries the call's signature,
// so ranks that have made different calls find that out before they write any output.
package step

import (
	"context"
	"slices"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/shm"
)

// Runner communicates for one collective at a time, and belongs to the goroutine that runs it.
//
// It keeps the first error. After an error, its methods move no data and do not wait, so an
// algorithm only has to check OK in the conditions of its loops.
type Runner struct {
	Monitor *fault.Monitor
	Layout  Layout

	// The state of the running call.
	Ctx       context.Context
	Err       error
	Detail    error  // is appended to the diagnosis of Err
	Algorithm string // the name that the call reports
	Busy      fault.BusyBuffers
	header    op.Header

	World Team // all ranks
	Host  Team // the ranks of this host

	All   *Exchange    // among World
	Local *Exchange    // among Host, in shared memory; nil if there is none
	Areas *shm.Mapping // the memory of Local

	// BytesSent counts the bytes of all messages so far, by the rank that they went to.
	BytesSent []int

	sends, recvs transferQueue
	words        []Words // the result of AllGatherWords
}

// NewRunner returns a runner that uses messages only. SetHosts, SetUpSharedMemory and SetUpGroups complete it.
func NewRunner(m *fault.Monitor, sizes Sizes) *Runner {
	ranks := make([]int, m.Size())
	for rank := range ranks {
		ranks[rank] = rank
	}
	r := &Runner{Monitor: m, Layout: Layout{Sizes: sizes, Ranks: m.Size()}, World: NewTeam(ranks, m.Rank), words: make([]Words, m.Size())}
	r.Layout.Alone = slices.Collect(slices.Chunk(ranks, 1))
	r.BytesSent = make([]int, m.Size())
	r.All = newMessageExchange(r.World, sizes.Inline)
	r.All.setGroups(r.Layout.Alone)
	return r
}

// SetHosts records which ranks share a host.
func (r *Runner) SetHosts(hosts [][]int, oversubscribed bool, sharedCPUs int) {
	r.Layout.Hosts = hosts
	r.Layout.Oversubscribed = oversubscribed
	r.Layout.SharedCPUs = sharedCPUs
	for _, ranks := range hosts {
		if slices.Contains(ranks, r.Rank()) {
			r.Host = NewTeam(ranks, r.Rank())
		}
	}
}

func (r *Runner) Rank() int { return r.World.Me }
func (r *Runner) Size() int { return r.Layout.Ranks }

func (r *Runner) OK() bool { return r.Err == nil }

// Fail records err, unless it is nil or the call has failed already.
func (r *Runner) Fail(err error) {
	if r.Err == nil {
		r.Err = err
	}
}

// CheckAborted fails the call if its context has ended or the Comm has failed. A wait notices
// that by itself, so this is for loops that may never have to wait.
func (r *Runner) CheckAborted() {
	if r.Monitor.Aborted.Load() || r.Ctx.Err() != nil {
		r.Fail(fault.Interrupted())
	}
}

// SetSignature sets the signature that the following steps carry.
func (r *Runner) SetSignature(s *op.Signature) { r.header.Encode(s) }
