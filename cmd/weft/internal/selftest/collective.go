package selftest

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// collective is a check in which all ranks make a Comm, verify each kind of collective on it, and
// time its all-reduce.
type collective struct {
	OnGPU      bool
	Window     bool
	GPUDriver  string   // as in WEFT_GPU_DRIVER
	Transports string   // as in WEFT_TLS; empty for the user's setting
	Algorithms []string // if any, the name of the timed all-reduce's algorithm must start with one of them
}

// runCollective returns the outcome of each rank.
func (r *rank) runCollective(ctx context.Context, b batch) ([]outcome, error) {
	c := &collectiveRank{Options: b.Options, collective: *b.Collective}
	opts, err := c.joinOptions(r)
	var id coll.ID
	if err == nil && r.control.Rank() == 0 {
		id, err = coll.NewID(opts...)
		defer func() { _ = id.Discard() }() // this releases the ID if Join has not used it
	}
	setUp := outcome{}
	if err != nil {
		setUp = failed(err)
	} else if r.control.Rank() == 0 {
		setUp.Address = id.Encode()
	}
	setUps, err := allGather(ctx, r.control, setUp)
	if err != nil || firstFailure(setUps) >= 0 {
		return setUps, err
	}
	own, err := callWithTimeout(ctx, 2*b.Timeout, func(ctx context.Context) outcome {
		o, err := c.run(ctx, setUps[0].Address, opts)
		if err != nil {
			return failed(err)
		}
		return o
	})
	if err != nil {
		own = failed(err)
	}
	return allGather(ctx, r.control, own)
}

// collectiveRank is one rank of a running collective check.
type collectiveRank struct {
	Options
	collective
	memory   memory
	warnings warningLog

	comm       *coll.Comm
	send, recv *buffer
}

func (c *collectiveRank) joinOptions(r *rank) ([]coll.JoinOption, error) {
	var ports []string
	for _, p := range r.own.Ports {
		ports = append(ports, p.String())
	}
	worker, err := networkOptions(r.oneHost, ports)
	worker = append(worker, ucp.WithLogger(c.warnings.logger()))
	if c.Transports != "" {
		worker = append(worker, ucp.WithTransports(c.Transports))
	}
	c.memory = heap
	if c.OnGPU {
		c.memory = r.own.GPUs[r.own.Home].memory()
		worker = append(worker, ucp.WithHomeGPU(c.memory.GPU))
	} else if c.Window {
		c.memory = shared
	}
	opts := []coll.JoinOption{coll.WithWorkerOptions(worker...), coll.WithAlgorithm("auto"), coll.WithRank(r.control.Rank(), r.control.Size())}
	return opts, errors.Join(err, os.Setenv(settings.GPUDriver, c.GPUDriver)) // Join has no option for this setting
}

func (c *collectiveRank) run(ctx context.Context, encodedID string, opts []coll.JoinOption) (o outcome, _ error) {
	id, err := coll.ParseID(encodedID)
	if err != nil {
		return o, err
	}
	if c.comm, err = coll.Join(ctx, append(opts, coll.WithID(id))...); err != nil {
		return o, err
	}
	if o, err = c.verifyAndTime(ctx); err != nil {
		_ = c.comm.Abort() // the buffers are kept, since a device may still write them
		return o, err
	}
	o.Warning = c.warnings.first()
	return o, errors.Join(c.warnings.railFailure(), c.comm.Close(), c.send.free(), c.recv.free())
}

const wordSize = 4

// verifiedSize bounds the calls that are only verified. It is above the size of a slot in shared memory.
const verifiedSize = 2 << 20

func (c *collectiveRank) verifyAndTime(ctx context.Context) (o outcome, err error) {
	unit := wordSize * c.comm.Size()
	largest := max(c.Size/unit, 1) * unit
	for _, b := range []**buffer{&c.send, &c.recv} {
		if *b, err = c.memory.alloc(largest); err != nil {
			return o, err
		}
		if c.Window {
			if _, err := c.comm.Register(ctx, (*b).Buffer); err != nil {
				return o, err
			}
		}
	}
	input := pattern(largest)
	if err := c.send.write(words(largest, func(i int) uint32 { return word(input, i) + uint32(c.comm.Rank()) })); err != nil {
		return o, err
	}
	for _, size := range []int{unit, max(min(largest, verifiedSize)/unit, 1) * unit} {
		for _, call := range c.calls(size) {
			if err := c.verify(ctx, call); err != nil {
				return o, err
			}
		}
	}
	return c.timeAllReduce(ctx, unit, largest)
}

// call is a collective whose input, on each rank, is the pattern's words plus the rank.
type call struct {
	name   string
	run    func(context.Context) error
	output int                // its length in bytes
	want   func(i int) uint32 // each word of the output
}

func word(data []byte, i int) uint32 { return binary.LittleEndian.Uint32(data[wordSize*i:]) }

func words(size int, at func(i int) uint32) []byte {
	data := make([]byte, size)
	for i := range size / wordSize {
		binary.LittleEndian.PutUint32(data[wordSize*i:], at(i))
	}
	return data
}

// calls returns one call of each kind, with the all-reduce first.
func (c *collectiveRank) calls(size int) []call {
	comm, ranks, input := c.comm, c.comm.Size(), pattern(size)
	block := size / ranks
	count := block / wordSize
	own := comm.Rank() * count
	send, recv := c.send.Sub(0, size), c.recv.Sub(0, size)
	sum := func(i int) uint32 { return uint32(ranks)*word(input, i) + uint32(ranks*(ranks-1)/2) }
	return []call{
		{"all-reduce", func(ctx context.Context) error { return comm.AllReduce(ctx, send, recv, coll.Uint32, coll.Sum) }, size, sum},
		{"reduce-scatter", func(ctx context.Context) error {
			return comm.ReduceScatter(ctx, send, recv.Sub(0, block), coll.Uint32, coll.Sum)
		}, block, func(i int) uint32 { return sum(own + i) }},
		{"all-gather", func(ctx context.Context) error {
			return comm.AllGather(ctx, send.Sub(0, block), recv)
		}, size, func(i int) uint32 { return word(input, i%count) + uint32(i/count) }},
		{"all-to-all", func(ctx context.Context) error {
			return comm.AllToAll(ctx, send, recv)
		}, size, func(i int) uint32 { return word(input, own+i%count) + uint32(i/count) }},
		{"broadcast", func(ctx context.Context) error {
			if err := ucm.Copy(recv, send); err != nil {
				return err
			}
			return comm.Broadcast(ctx, recv, ranks-1)
		}, size, func(i int) uint32 { return word(input, i) + uint32(ranks-1) }},
	}
}

func (c *collectiveRank) verify(ctx context.Context, k call) error {
	if err := c.recv.clear(k.output); err != nil {
		return err
	}
	if err := k.run(ctx); err != nil {
		return err
	}
	if err := c.recv.verify(words(k.output, k.want)); err != nil {
		return fmt.Errorf("%s: %w", k.name, err)
	}
	return nil
}

// timeAllReduce measures the bus bandwidth, as nccl-tests do. It uses the first size at which one call
// takes c.Time, or else the largest.
func (c *collectiveRank) timeAllReduce(ctx context.Context, unit, largest int) (o outcome, _ error) {
	var (
		times []time.Duration
		total time.Duration
	)
	o.Bytes = max(min(largest, verifiedSize)/unit, 1) * unit
	for len(times) < 3 || total < c.Time {
		start := time.Now()
		err := c.comm.AllReduce(ctx, c.send.Sub(0, o.Bytes), c.recv.Sub(0, o.Bytes), coll.Uint32, coll.Sum, coll.ReportAlgorithm(&o.Route))
		elapsed := ucm.Slice([]int64{int64(time.Since(start))})
		if err == nil { // all ranks use the slowest time, so that they leave the loop together
			err = c.comm.AllReduce(ctx, elapsed, elapsed, coll.Int64, coll.Max)
		}
		if err != nil {
			return o, err
		}
		slowest := time.Duration(binary.NativeEndian.Uint64(elapsed.Bytes()))
		if o.Bytes < largest && slowest < c.Time {
			o.Bytes = min(4*o.Bytes, largest)
			times, total = nil, 0
			continue
		}
		times = append(times, slowest)
		total += slowest
	}
	ranks := float64(c.comm.Size())
	o.Bandwidth = 2 * (ranks - 1) / ranks * float64(o.Bytes) / median(times).Seconds()
	isRoute := func(algorithm string) bool { return strings.HasPrefix(o.Route, algorithm) }
	if len(c.Algorithms) > 0 && !slices.ContainsFunc(c.Algorithms, isRoute) {
		o.WhyNot = cmp.Or(c.warnings.first(), "the algorithm is "+o.Route)
	}
	return o, c.verify(ctx, c.calls(o.Bytes)[0])
}
