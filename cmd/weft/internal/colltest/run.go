package colltest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// call is the arguments of one row's collective.
type call struct {
	count int // elements in a block
	bytes int // in the larger of a rank's buffers
	dtype coll.DType
	op    Reduction
	root  int
}

// measurement is the result of one call, combined over all ranks.
type measurement struct {
	microseconds float64 // the slowest rank's mean
	wrong        int     // elements
	algorithm    string
}

type row struct {
	call
	outOfPlace, inPlace measurement
}

func (r row) wrong() int { return r.outOfPlace.wrong + r.inPlace.wrong }

// Run joins the job as one rank. Rank 0 writes the results to out, and only rank 0 returns an error
// for wrong values.
func Run(ctx context.Context, o Options, out io.Writer) error {
	comm, err := coll.Join(ctx)
	if err != nil {
		return err
	}
	defer comm.Close()
	return run(ctx, comm, findOperation(o.Collective), o, out)
}

type runner struct {
	Options
	*operation
	comm   *coll.Comm
	memory *memory
	seed   uint64 // advances equally on every rank, so that each call gets new data
}

// run measures every row. After a failure it does not free the memory, because a stopped peer may
// resume and write to it.
func run(ctx context.Context, comm *coll.Comm, op *operation, o Options, out io.Writer) error {
	memory, err := newMemory(o, comm.LocalRank())
	if err != nil {
		return err
	}
	var window *coll.Window
	if o.Register {
		if window, err = comm.Register(ctx, memory.both); err != nil {
			return err
		}
	}
	r := runner{Options: o, operation: op, comm: comm, memory: memory}
	if comm.Rank() != 0 {
		out = io.Discard
	}
	report := &report{Options: o, operation: op, out: out, ranks: comm.Size()}
	for c := range r.calls {
		row, err := r.measure(ctx, c)
		if err == nil {
			err = report.add(row)
		}
		if err != nil {
			return err
		}
	}
	if window != nil {
		if err := window.Deregister(ctx); err != nil {
			return err
		}
	}
	if err := errors.Join(report.finish(), memory.close()); err != nil {
		return err
	}
	if report.wrong > 0 && comm.Rank() == 0 {
		return fmt.Errorf("%s gave %d wrong values", o.Collective, report.wrong)
	}
	return nil
}

// calls yields the call of each row. Sizes are rounded down to whole elements in every block.
func (r *runner) calls(yield func(call) bool) {
	ops := r.Ops
	roots := []int{max(r.Root, 0)}
	blocks := r.blocks(r.comm.Size())
	if !r.reduces {
		ops = []Reduction{{}}
	}
	for r.Root < 0 && (r.fromRoot || r.toRoot) && len(roots) < r.comm.Size() {
		roots = append(roots, len(roots))
	}
	if r.name == barrier {
		yield(call{dtype: r.Types[0]})
		return
	}
	for _, dtype := range r.Types {
		for _, op := range ops {
			for _, root := range roots {
				for size := range r.sizes() {
					count := size / dtype.Size() / blocks
					if !yield(call{count, count * dtype.Size() * blocks, dtype, op, root}) {
						return
					}
				}
			}
		}
	}
}

func (r *runner) measure(ctx context.Context, c call) (row, error) {
	outOfPlace, err := r.measureWith(ctx, r.layOut(c, r.oneBuffer))
	if err != nil || r.oneBuffer || r.ringShift {
		return row{c, outOfPlace, measurement{microseconds: outOfPlace.microseconds}}, err
	}
	inPlace, err := r.measureWith(ctx, r.layOut(c, true))
	return row{c, outOfPlace, inPlace}, err
}

func (r *runner) measureWith(ctx context.Context, a *arguments) (measurement, error) {
	o := measurement{algorithm: "direct"} // sendrecv reports no algorithm
	a.opts = append(a.opts, coll.ReportAlgorithm(&o.algorithm))
	var err error
	if o.microseconds, err = r.time(ctx, a); err != nil {
		return o, err
	}
	for range r.Checks {
		wrong, err := r.check(ctx, a)
		if err != nil {
			return o, err
		}
		o.wrong += wrong
	}
	return r.combine(ctx, o)
}

// time returns this rank's mean microseconds for a call.
func (r *runner) time(ctx context.Context, a *arguments) (float64, error) {
	if _, err := r.fillBuffers(a); err != nil {
		return 0, err
	}
	if err := r.repeat(ctx, a, r.Warmup); err != nil {
		return 0, err
	}
	if err := r.comm.Barrier(ctx); err != nil {
		return 0, err
	}
	start := time.Now()
	err := r.repeat(ctx, a, r.Iterations)
	return time.Since(start).Seconds() * 1e6 / float64(r.Iterations), err
}

// repeat returns when n calls have ended.
func (r *runner) repeat(ctx context.Context, a *arguments, n int) error {
	if r.memory.stream != nil && r.WaitMode != WaitInCall {
		return r.enqueue(ctx, a, n)
	}
	for range n {
		if err := r.call(ctx, r.comm, a); err != nil {
			return err
		}
	}
	return nil
}

// enqueue puts n calls on the stream. It waits after the last, or after each with WaitForEach.
func (r *runner) enqueue(ctx context.Context, a *arguments, n int) error {
	stream := r.memory.stream.(accel.NativeStream).Handle()
	streamed := *a
	streamed.opts = append(slices.Clip(a.opts), coll.OnStream(stream))
	defer context.AfterFunc(ctx, func() { _ = r.comm.Abort() })() // a Post form waits for peers, and takes no context
	var (
		requests []coll.Request
		g        coll.Group
	)
	for i := range n {
		switch {
		case r.ringShift:
			requests = append(requests, postShift(r.comm, a, g.OnStream(stream))...)
		case i == 0: // a rank may still be filling its buffers, and outside a group the call would then be staged
			first := *a
			first.opts = append(slices.Clip(a.opts), g.OnStream(stream))
			requests = append(requests, r.post(r.comm, &first))
		default:
			requests = append(requests[:0], r.post(r.comm, &streamed)) // it fails if an earlier one does
		}
		if err := g.Start(ctx); err != nil {
			return err
		}
		if r.WaitMode == WaitForEach || i == n-1 {
			if err := errors.Join(coll.WaitAll(ctx, requests...), r.memory.stream.Synchronize()); err != nil {
				return err
			}
			requests = requests[:0]
		}
	}
	return nil
}

// check returns the number of elements that one call got wrong on this rank.
func (r *runner) check(ctx context.Context, a *arguments) (wrong int, err error) {
	expected, err := r.fillBuffers(a)
	if err == nil {
		err = r.repeat(ctx, a, 1)
	}
	for i := 0; i < len(expected) && err == nil; i++ {
		var output []byte
		output, err = r.memory.read(a.recvBlocks[i])
		wrong += expected[i].countWrong(output)
	}
	return wrong, err
}

// combine reduces this rank's measurement with those of the other ranks.
func (r *runner) combine(ctx context.Context, own measurement) (measurement, error) {
	slowest, wrong := []float64{own.microseconds}, []int64{int64(own.wrong)}
	if err := r.comm.AllReduce(ctx, ucm.Slice(slowest), ucm.Slice(slowest), coll.Float64, coll.Max); err != nil {
		return own, err
	}
	if err := r.comm.AllReduce(ctx, ucm.Slice(wrong), ucm.Slice(wrong), coll.Int64, coll.Sum); err != nil {
		return own, err
	}
	if int(wrong[0]) < own.wrong { // the count is summed by AllReduce, which may itself be faulty
		return own, fmt.Errorf("rank %d has %d wrong values, which the ranks failed to add up", r.comm.Rank(), own.wrong)
	}
	return measurement{slowest[0], int(wrong[0]), own.algorithm}, nil
}
