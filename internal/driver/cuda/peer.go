package cuda

// #include "calls.h"
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/internal/accel"
)

//go:generate kernel/compile.sh kernel/peer.cu kernel/peer.ptx
//go:embed kernel/peer.ptx
var peerPTX string

// Each of these compiles only if the C type and the Go type have the same size, or the constants are equal.
var (
	_ [unsafe.Sizeof(accel.PeerWords{})]byte      = [C.sizeof_weft_peer_words]byte{}
	_ [unsafe.Sizeof(accel.PeerComm{})]byte       = [C.sizeof_weft_peer_comm]byte{}
	_ [unsafe.Sizeof(accel.PeerCall{})]byte       = [C.sizeof_weft_peer_call]byte{}
	_ [unsafe.Sizeof(accel.PeerTransfer{})]byte   = [C.sizeof_weft_peer_transfer]byte{}
	_ [unsafe.Sizeof(accel.PeerDescriptor{})]byte = [C.sizeof_weft_peer_descriptor]byte{}

	_ [accel.PeerDescriptors]byte                         = [C.WEFT_PEER_DESCRIPTORS]byte{}
	_ [unsafe.Offsetof(accel.PeerPage{}.Descriptors)]byte = [C.WEFT_PEER_DESCRIPTORS_AT]byte{}
	_ [accel.MaxPeerBlocks]byte                           = [C.WEFT_PEER_BLOCKS]byte{}
	_ [accel.MaxPeerChannels]byte                         = [C.WEFT_PEER_CHANNELS]byte{}
	_ [accel.MaxPeerTransfers]byte                        = [C.WEFT_PEER_TRANSFERS]byte{}
	_ [accel.PeerSlots]byte                               = [C.WEFT_PEER_SLOTS]byte{}
	_ [accel.PeerSmallBytes]byte                          = [C.WEFT_PEER_SMALL]byte{}

	_ = uint(accel.PeerControlBytes - C.sizeof_weft_peer_control)
)

// peerKernels is an accel.PeerKernels.
type peerKernels struct {
	*engine
	module *C.weft_peer_kernels
	orders [accel.PeerQueues]launchOrder
	// broken is the error of a launch that may have queued some of its work. Its caller must not queue that again.
	broken      atomic.Pointer[error]
	latestWatch latestWatch
}

func (e *engine) OpenPeerKernels() (accel.PeerKernels, error) {
	p := &peerKernels{engine: e, module: &e.collectiveKernels.peer}
	if err := e.driver.check(p.module.result); err != nil {
		return nil, err
	}
	for i := range p.orders {
		event, err := e.driver.value(C.weft_cuda_create_event(e.context))
		if err != nil {
			return nil, errors.Join(err, p.Close())
		}
		p.orders[i].event = C.uintptr_t(event)
	}
	return p, nil
}

func (p *peerKernels) Multiprocessors() int { return int(p.module.multiprocessors) }

func (p *peerKernels) Clear(addr uintptr, n int) error {
	err := p.driver.check(C.weft_cuda_fill(p.context, p.own.handle, C.uintptr_t(addr), 0, C.size_t(n)))
	return errors.Join(err, p.own.Synchronize())
}

func (p *peerKernels) Capturing(stream uintptr) (bool, error) {
	context, capturing, err := p.driver.describeStream(accel.AppStream{Handle: stream, Device: p.device})
	if err == nil && context != p.context {
		return false, fmt.Errorf("the stream is not of the primary context of device %d", p.device)
	}
	return capturing, err
}

func (p *peerKernels) Block(stream, word uintptr, value uint32) error {
	if hasOneQueue() {
		return errOneQueue
	}
	return p.WaitValue(stream, word, value)
}

func (p *peerKernels) WatchStalls(stop func(cause error)) (end func() error) {
	return p.driver.blocked.Begin(func() {}, func() { p.driver.probe(p.device) }, stop)
}

// launch calls enqueue, and orders that work after the earlier launches of the queues.
func (p *peerKernels) launch(stream C.uintptr_t, queues []int, enqueue func() C.weft_result) error {
	runtime.LockOSThread() // the stream may be a per-thread one
	defer runtime.UnlockOSThread()
	if broken := p.broken.Load(); broken != nil {
		return *broken
	}
	capture := C.weft_cuda_capture_info(p.context, stream)
	result := capture.result
	for i := 0; i < len(queues) && result.code == C.CUDA_SUCCESS; i++ {
		result = p.orders[queues[i]].beforeLaunch(p.context, stream, &capture)
	}
	if result.code != C.CUDA_SUCCESS {
		return p.driver.check(result)
	}
	result = enqueue()
	if capture.active != 0 && result.code == C.CUDA_SUCCESS {
		capture = C.weft_cuda_capture_info(p.context, stream)
		result = capture.result
	}
	for i := 0; i < len(queues) && result.code == C.CUDA_SUCCESS; i++ {
		result = p.orders[queues[i]].afterLaunch(p.context, stream, &capture)
	}
	err := p.driver.check(result)
	if err != nil {
		broken := err
		p.broken.Store(&broken)
	}
	return err
}

func (p *peerKernels) InOrder(stream uintptr, queue int, enqueue func() error) error {
	var notCapturing C.weft_capture
	order := &p.orders[queue]
	err := p.driver.check(order.beforeLaunch(p.context, C.uintptr_t(stream), &notCapturing))
	if err == nil {
		err = enqueue()
	}
	if err != nil {
		return err
	}
	return p.driver.check(order.afterLaunch(p.context, C.uintptr_t(stream), &notCapturing))
}

func (p *peerKernels) Idle(queue int) (bool, error) {
	result := C.weft_cuda_query_event(p.context, p.orders[queue].event)
	if result.code == C.CUDA_ERROR_NOT_READY {
		return false, nil
	}
	return result.code == C.CUDA_SUCCESS, p.driver.check(result)
}

func (p *peerKernels) Close() (err error) {
	for i := range p.orders {
		if event := p.orders[i].event; event != 0 {
			err = errors.Join(err, p.driver.check(C.weft_cuda_destroy_event(p.context, event)))
		}
	}
	return err
}
