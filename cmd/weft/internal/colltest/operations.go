package colltest

import (
	"context"
	"slices"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/ucm"
)

// operation is a collective, as nccl-tests names and measures it.
type operation struct {
	name    string
	reduces bool
	// deals and collects say that the input, and the output, have a block for each rank.
	deals, collects  bool
	fromRoot, toRoot bool
	varies           bool // its blocks have unequal lengths
	shifts           bool // each rank sends to the next, so it cannot be in place
	oneBuffer        bool // the root's input is its output
	// bus is the share of a row's bytes that an ideal algorithm sends from a rank.
	bus  func(ranks float64) float64
	call func(ctx context.Context, c *coll.Comm, a *arguments) error
	post func(c *coll.Comm, a *arguments) coll.Request // nil if it shifts
}

// arguments are one rank's, for one call.
type arguments struct {
	call
	send, recv             ucm.Buffer
	sendBlocks, recvBlocks []ucm.Buffer
	opts                   []coll.CallOption
}

func whole(float64) float64           { return 1 }
func allButOwn(ranks float64) float64 { return (ranks - 1) / ranks }

var operations = []operation{
	{name: "all_reduce", reduces: true, bus: func(ranks float64) float64 { return 2 * allButOwn(ranks) },
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.AllReduce(ctx, a.send, a.recv, a.dtype, a.op.Op, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostAllReduce(a.send, a.recv, a.dtype, a.op.Op, a.opts...)
		}},
	{name: "reduce", reduces: true, toRoot: true, bus: whole,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.Reduce(ctx, a.send, a.recv, a.dtype, a.op.Op, a.root, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostReduce(a.send, a.recv, a.dtype, a.op.Op, a.root, a.opts...)
		}},
	{name: "reduce_scatter", reduces: true, deals: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.ReduceScatter(ctx, a.send, a.recv, a.dtype, a.op.Op, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostReduceScatter(a.send, a.recv, a.dtype, a.op.Op, a.opts...)
		}},
	{name: "all_gather", collects: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.AllGather(ctx, a.send, a.recv, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostAllGather(a.send, a.recv, a.opts...)
		}},
	{name: "broadcast", fromRoot: true, oneBuffer: true, bus: whole,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.Broadcast(ctx, a.recv, a.root, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostBroadcast(a.recv, a.root, a.opts...)
		}},
	{name: "alltoall", deals: true, collects: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.AllToAll(ctx, a.send, a.recv, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostAllToAll(a.send, a.recv, a.opts...)
		}},
	{name: "gather", collects: true, toRoot: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.Gather(ctx, a.send, a.recv, a.root, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostGather(a.send, a.recv, a.root, a.opts...)
		}},
	{name: "scatter", deals: true, fromRoot: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.Scatter(ctx, a.send, a.recv, a.root, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostScatter(a.send, a.recv, a.root, a.opts...)
		}},
	{name: "reduce_scatterv", reduces: true, deals: true, varies: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.ReduceScatterV(ctx, a.sendBlocks, a.recv, a.dtype, a.op.Op, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostReduceScatterV(a.sendBlocks, a.recv, a.dtype, a.op.Op, a.opts...)
		}},
	{name: "all_gatherv", collects: true, varies: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.AllGatherV(ctx, a.send, a.recvBlocks, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostAllGatherV(a.send, a.recvBlocks, a.opts...)
		}},
	{name: "alltoallv", deals: true, collects: true, varies: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.AllToAllV(ctx, a.sendBlocks, a.recvBlocks, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostAllToAllV(a.sendBlocks, a.recvBlocks, a.opts...)
		}},
	{name: "gatherv", collects: true, toRoot: true, varies: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.GatherV(ctx, a.send, a.recvBlocks, a.root, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostGatherV(a.send, a.recvBlocks, a.root, a.opts...)
		}},
	{name: "scatterv", deals: true, fromRoot: true, varies: true, bus: allButOwn,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return c.ScatterV(ctx, a.sendBlocks, a.recv, a.root, a.opts...)
		},
		post: func(c *coll.Comm, a *arguments) coll.Request {
			return c.PostScatterV(a.sendBlocks, a.recv, a.root, a.opts...)
		}},
	{name: "sendrecv", shifts: true, bus: whole,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error {
			return coll.WaitAll(ctx, postShift(c, a)...)
		}},
	{name: barrier, bus: whole,
		call: func(ctx context.Context, c *coll.Comm, a *arguments) error { return c.Barrier(ctx, a.opts...) },
		post: func(c *coll.Comm, a *arguments) coll.Request { return c.PostBarrier(a.opts...) }},
}

const barrier = "barrier"

func postShift(c *coll.Comm, a *arguments, opts ...coll.CallOption) []coll.Request {
	next, previous := (c.Rank()+1)%c.Size(), (c.Rank()+c.Size()-1)%c.Size()
	return []coll.Request{c.PostRecv(a.recv, previous, opts...), c.PostSend(a.send, next, opts...)}
}

// Names lists the operations.
func Names() (names []string) {
	for _, o := range operations {
		names = append(names, o.name)
	}
	return names
}

func findOperation(name string) *operation {
	if i := slices.Index(Names(), name); i >= 0 {
		return &operations[i]
	}
	return nil
}

// blocks returns how many the larger of a rank's buffers has.
func (o *operation) blocks(ranks int) int {
	if o.deals || o.collects {
		return ranks
	}
	return 1
}

// length returns the elements in the block that one rank has for another. Unequal
// blocks are by turns a half longer and shorter than the mean, so the total stays.
func (o *operation) length(mean, from, to, ranks int) int {
	turn := from + to
	switch {
	case !o.varies:
		return mean
	case !o.deals:
		turn = from
	case !o.collects:
		turn = to
	}
	turn %= ranks
	switch {
	case turn%2 == 1:
		return mean - mean/2
	case turn+1 < ranks:
		return mean + mean/2
	}
	return mean
}
