package multihost

import (
	"time"

	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// access says what can copy to and from the caller's buffers.
type access int

const (
	byKernels    access = iota
	byStreamCopy        // they are contiguous CUDA memory, but managed or out of the kernels' reach
	byCPU
)

func (res *resources) accessTo(k *op.Call) access {
	if k.CheckMemory(memtype.CUDA, memtype.CUDAManaged) != nil || k.Factor.Stored && k.DeviceFactor().Len() == 0 {
		return byCPU
	}
	result := byKernels
	for b := range k.Buffers {
		if b.Len() == 0 {
			continue
		}
		err := res.EnableAccess(b.Pointer(), b.Len())
		if err == nil {
			continue
		}
		if _, err := res.Locate(b); err != nil {
			return byCPU // the copy by the CPU reports the error
		}
		result = byStreamCopy
	}
	return result
}

// enqueue puts a kernel on a stream. If a kernel of a postedOp or a Captured call is aborted, it fills the part of the caller's
// output that it would have written.
func (res *resources) enqueue(stream uintptr, k *kernel, a access, posted bool) error {
	if k.usesCallerBuffers && a != byKernels {
		for _, r := range k.rows {
			if err := res.Copy(stream, r.output.Pointer(), r.inputs[0].Pointer(), r.output.Len()); err != nil {
				return err
			}
		}
		return nil
	}
	task := accel.Task{Job: k.job, Inputs: len(k.rows[0].inputs), Outputs: 1}
	if k.indirect {
		task.Indirect = 1
	}
	for _, r := range k.rows {
		task.Rows = append(task.Rows, uint64(r.output.Len()))
		for _, input := range r.inputs {
			task.Rows = append(task.Rows, uint64(input.addr))
		}
		if posted && k.writesOutput {
			task.Fills = append(task.Fills, len(task.Rows))
		}
		task.Rows = append(task.Rows, uint64(r.output.addr))
	}
	counter := res.counter // nothing waits for the number of a launch
	if posted {
		counter.Slot = 1 // after a failure, it may start while a kernel of the ownStreamRunner still runs
	}
	return res.Launch(stream, &counter, &task)
}

// ownStreamRunner launches the kernels of each tick when it starts, on a stream of Weft's own. It serves
// every call that is neither a postedOp nor Captured.
type ownStreamRunner struct {
	*resources
	runner  *step.Runner
	access  access
	pending bool // the stream has work
}

func (d *ownStreamRunner) start(tick int, stages []*stage) {
	r := d.runner
	for _, stage := range stages {
		for i := range stage.kernels {
			k := &stage.kernels[i]
			switch {
			case !r.OK():
			case k.usesCallerBuffers && d.access == byCPU:
				d.await(tick)
				for i := 0; i < len(k.rows) && r.OK(); i++ {
					r.Fail(ucm.Copy(k.rows[i].output.Buffer, k.rows[i].inputs[0].Buffer))
				}
			default:
				d.pending = true
				r.Fail(d.enqueue(d.stream.(accel.NativeStream).Handle(), k, d.access, false))
			}
		}
	}
}

// await also waits after a failure, for a limited time, since the kernels use the caller's buffers.
func (d *ownStreamRunner) await(int) {
	r := d.runner
	if !d.pending {
		return
	}
	d.pending = false
	event, err := d.stream.Record()
	if err != nil {
		r.Fail(err)
		return
	}
	var done bool
	gpu.Poll(r.Monitor.Spin, func() bool {
		done, err = event.Done()
		r.Fail(err)
		r.CheckAborted()
		return done || !r.OK()
	})
	if done {
		return
	}
	d.words.Aborted.Store(1)
	free := make(chan struct{})
	d.Users.Go(func() {
		defer close(free)
		gpu.Poll(0, func() bool {
			done, _ := event.Done() // the call has its error
			return done
		})
	})
	r.Busy.Collect(op.AwaitRelease(free, time.Now(), nil))
}
