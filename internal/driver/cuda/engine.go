package cuda

/*
#include <stdlib.h>
#include "calls.h"
*/
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/cpu/reduce"
)

//go:generate kernel/compile.sh kernel/collective.cu kernel/collective.ptx
//go:embed kernel/collective.ptx
var collectivePTX string

var _ accel.KernelDriver = (*driver)(nil)

// collectiveKernels are a device's kernels for collectives. A failure to load them is remembered. Loading
// waits for the GPU, so the peer kernels are loaded at the same time.
type collectiveKernels struct {
	once   sync.Once
	loaded C.weft_collective_kernels
	peer   C.weft_peer_kernels
	tried  atomic.Bool // once.Do has finished
}

func (f *collectiveKernels) load(context C.weft_context, device int) C.weft_result {
	f.once.Do(func() {
		ptx, peer := C.CString(collectivePTX), C.CString(peerPTX)
		defer C.free(unsafe.Pointer(ptx))
		defer C.free(unsafe.Pointer(peer))
		f.loaded = C.weft_cuda_load_collective_kernels(context, ptx)
		f.peer = C.weft_cuda_load_peer_kernels(context, C.int(device), peer)
		f.tried.Store(true)
	})
	return f.loaded.result
}

type engine struct {
	driver            *driver
	device            int
	context           C.weft_context
	collectiveKernels *collectiveKernels
	own               *stream
	blockSyncs        uintptr       // device memory, with a weft_block_sync for each launch counter
	peers             []atomic.Bool // by device: peer access to its memory is enabled

	latestWatch  latestWatch
	stopDelaying func() // nil without DelayFrees

	mu     sync.Mutex
	pinned []uintptr
}

// contextForSetup fails while a stream is blocked, because a call that waits for the GPU would
// deadlock with that stream.
func (d *driver) contextForSetup(device int) (C.weft_context, error) {
	context, err := d.context(device)
	if err == nil && d.blocked.Any() {
		err = accel.ErrStreamBlocked
	}
	return context, err
}

func (d *driver) Prepare(device int) error {
	context, err := d.contextForSetup(device)
	if err != nil {
		return err
	}
	_, err = d.initWaitWords(device)
	return errors.Join(err, d.check(d.gpus[device].collectiveKernels.load(context, device)))
}

func (d *driver) HasLoadedKernels(device int) bool {
	return d.gpus[device].collectiveKernels.tried.Load()
}

func (d *driver) LoadingWaitsFor(device int, stream uintptr) (bool, error) {
	context, err := d.streamContext(device, stream) // fails for a capturing stream, whose capture a query would invalidate
	if err != nil || d.HasLoadedKernels(device) {
		return false, err
	}
	return C.weft_cuda_query_stream(context, C.uintptr_t(stream)).code == C.CUDA_ERROR_NOT_READY, nil
}

func (d *driver) CheckUnified(device int, addr uintptr, n int) error {
	context, err := d.context(device)
	if err != nil {
		return err
	}
	found := C.weft_cuda_query(d.library, C.uintptr_t(addr))
	isUnified := found.managed != 0 || found.memory_type == C.CU_MEMORYTYPE_HOST
	if !isUnified || uint64(n) > uint64(found.size)-(uint64(addr)-uint64(found.base)) {
		return errors.Join(fmt.Errorf("the %d bytes at %#x are not one allocation of managed or pinned memory", n, addr), d.check(found.result))
	}
	mapped, err := d.value(C.weft_cuda_device_address(context, C.uintptr_t(addr)))
	if err == nil && mapped != addr {
		err = fmt.Errorf("the GPU has another address for %#x", addr)
	}
	return err
}

func (d *driver) OpenEngine(device int) (accel.Engine, error) {
	context, err := d.contextForSetup(device)
	if err != nil {
		return nil, err
	}
	e := &engine{driver: d, device: device, context: context, collectiveKernels: &d.gpus[device].collectiveKernels, peers: make([]atomic.Bool, len(d.gpus))}
	e.own, err = d.newStream(context, nil)
	if err != nil {
		return nil, err
	}
	return e, nil
}

func (e *engine) LoadKernels() (err error) {
	if err := e.driver.check(e.collectiveKernels.load(e.context, e.device)); err != nil {
		return err
	}
	// Load the copy kernels now. Otherwise the first NewStream would load them, which waits for all streams.
	// It would then hang if it is called to fill the output of a failed call whose stream is blocked.
	e.driver.loadCopyKernels(e.device, e.context)
	zeros := make([]C.weft_block_sync, accel.MaxLaunchCounters)
	size := e.AllocatedBytes()
	e.blockSyncs, err = e.driver.Alloc(e.device, accel.DeviceMemory, size)
	if err != nil {
		return err
	}
	var pinner runtime.Pinner // pinning also keeps zeros off the stack, which can move
	pinner.Pin(&zeros[0])
	defer pinner.Unpin()
	return errors.Join(e.own.Copy(e.blockSyncs, uintptr(unsafe.Pointer(&zeros[0])), size), e.own.Synchronize())
}

func (e *engine) AllocatedBytes() int { return accel.MaxLaunchCounters * C.sizeof_weft_block_sync }

func (e *engine) Stream() uintptr { return e.own.Handle() }

func (e *engine) CheckStream(stream uintptr) error {
	context, err := e.driver.streamContext(e.device, stream)
	if err == nil && context != e.context {
		return fmt.Errorf("the stream is not of the primary context of device %d", e.device)
	}
	return err
}

func (e *engine) Capturing(stream uintptr) (bool, error) {
	context, capturing, err := e.driver.describeStream(accel.AppStream{Handle: stream, Device: e.device})
	if err == nil && context != e.context {
		return false, fmt.Errorf("the stream is not of the primary context of device %d", e.device)
	}
	return capturing, err
}

// EnableAccess is strict, because a kernel that faults makes the application's context unusable.
func (e *engine) EnableAccess(addr uintptr, n int) error {
	d := e.driver
	found := C.weft_cuda_query(d.library, C.uintptr_t(addr))
	device, owner := int(int32(found.device)), uintptr(found.context)
	switch err := d.check(found.result); {
	case err != nil:
		return err
	case found.memory_type != C.CU_MEMORYTYPE_DEVICE || found.managed != 0:
		return fmt.Errorf("%#x is not device memory", addr)
	case uint64(n) > uint64(found.size)-(uint64(addr)-uint64(found.base)):
		return fmt.Errorf("%d bytes at %#x run past the end of their allocation", n, addr)
	case owner == uintptr(e.context.handle), owner == 0 && device == e.device: // virtual and pooled memory have no context
		return nil
	case owner == 0:
		return fmt.Errorf("virtual or pooled memory of device %d is not mapped for device %d", device, e.device)
	}
	peer, err := d.context(device)
	switch {
	case err != nil:
		return err
	case owner != uintptr(peer.handle):
		return fmt.Errorf("%#x is not memory of a primary context", addr)
	case !e.peers[device].Load():
		err = d.check(C.weft_cuda_enable_peer(e.context, peer))
		e.peers[device].Store(err == nil)
	}
	return err
}

func (e *engine) MapHost(addr uintptr, n int) (uintptr, error) {
	mapped, err := e.driver.value(C.weft_cuda_map_host(e.context, C.uintptr_t(addr), C.size_t(n)))
	if err == nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.pinned = append(e.pinned, addr)
	}
	return mapped, err
}

func (e *engine) Copy(stream, dst, src uintptr, n int) error {
	return e.driver.check(C.weft_cuda_copy(e.context, C.uintptr_t(stream), C.uintptr_t(dst), C.uintptr_t(src), C.size_t(n)))
}

func (e *engine) WriteValue(stream, word uintptr, value uint32) error {
	return e.driver.check(C.weft_cuda_write_word(e.context, C.uintptr_t(stream), C.uintptr_t(word), C.uint32_t(value)))
}

func (e *engine) WaitValue(stream, word uintptr, least uint32) error {
	return e.driver.check(C.weft_cuda_wait_for_word(e.context, C.uintptr_t(stream), C.uintptr_t(word), C.uint32_t(least)))
}

var kernelOf = [...]int{
	reduce.Int8: C.WEFT_int8, reduce.Uint8: C.WEFT_int8, reduce.Int32: C.WEFT_int32, reduce.Uint32: C.WEFT_int32,
	reduce.Int64: C.WEFT_int64, reduce.Uint64: C.WEFT_int64, reduce.Float16: C.WEFT_half, reduce.BFloat16: C.WEFT_bfloat16,
	reduce.Float32: C.WEFT_float, reduce.Float64: C.WEFT_double, reduce.Float8E4M3: C.WEFT_e4m3, reduce.Float8E5M2: C.WEFT_e5m2,
}

func signedFlag(t reduce.Type) C.unsigned {
	if t == reduce.Uint8 || t == reduce.Uint32 || t == reduce.Uint64 {
		return 0
	}
	return 1
}

func (e *engine) Launch(stream uintptr, counter *accel.LaunchCounter, t *accel.Task) error {
	l := C.weft_launch{
		refusals: C.ulonglong(t.AbortedLaunches),
		counter:  C.ulonglong(counter.Words), block_sync: C.ulonglong(e.blockSyncs) + C.ulonglong(counter.Slot*C.sizeof_weft_block_sync),
		inputs: C.unsigned(t.Inputs), outputs: C.unsigned(t.Outputs), indirect: C.unsigned(t.Indirect),
	}
	kernel := C.WEFT_move
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&l.words)), len(l.words))
	if job := t.Job; job != nil {
		kernel = kernelOf[job.Type]
		l.op = C.unsigned(job.Op)
		l.divisor = C.unsigned(job.Divisor)
		l.scales = C.unsigned(len(job.Scales))
		l.is_signed = signedFlag(job.Type)
		if job.PartialDst {
			l.conversion = C.WEFT_WIDEN
		} else if job.PartialInputs != nil {
			l.conversion = C.WEFT_NARROW
		}
		for _, scale := range job.Scales {
			words[0] = uint64(scale)
			words = words[1:]
		}
	}
	width := 1 + t.Inputs + t.Outputs
	for rows, fills := t.Rows, t.Fills; ; {
		taken := copy(words[:len(words)/width*width], rows)
		clear(l.fills[:])
		for first := len(t.Rows) - len(rows); len(fills) > 0 && fills[0] < first+taken; fills = fills[1:] {
			word := int(l.scales) + fills[0] - first
			l.fills[word/64] |= 1 << (word % 64)
		}
		l.number = C.unsigned(counter.Launched + 1)
		count := C.unsigned(max(taken/width, 1)) // a task without rows launches one empty row
		if err := e.driver.check(C.weft_cuda_launch(e.context, C.uintptr_t(stream), e.collectiveKernels.loaded.handles[kernel], count, l)); err != nil {
			return err
		}
		counter.Launched++
		rows = rows[taken:]
		if len(rows) == 0 {
			return nil
		}
	}
}

func (e *engine) DelayFrees(wait func()) { e.stopDelaying = e.driver.blocked.BeforeDrain(wait) }

// Fault queries the engine's stream. After a kernel has faulted, every call in its context fails.
func (e *engine) Fault() error {
	result := C.weft_cuda_query_stream(e.context, e.own.handle)
	if result.code == C.CUDA_ERROR_NOT_READY {
		return nil
	}
	return e.driver.check(result)
}

func (e *engine) Close() error {
	d := e.driver
	if e.stopDelaying != nil {
		e.stopDelaying()
	}
	errs := []error{d.drain(e.device, func(c C.weft_context) C.weft_result { return C.weft_cuda_synchronize_context(c) }), e.own.Close()}
	for _, addr := range e.pinned {
		errs = append(errs, d.Unpin(e.device, addr))
	}
	if e.blockSyncs != 0 {
		errs = append(errs, d.Free(e.device, e.blockSyncs))
	}
	return errors.Join(errs...)
}
