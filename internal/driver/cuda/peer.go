package cuda

// #include "calls.h"
import "C"

import (
	_ "embed"
	"errors"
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
	module    *C.weft_peer_kernels
	sequences [accel.PeerQueues]accel.Sequence
	// broken is the error of a launch that may have queued some of its work. Its caller must not queue that again.
	broken atomic.Pointer[error]
}

func (e *engine) OpenPeerKernels() (accel.PeerKernels, error) {
	p := &peerKernels{engine: e, module: &e.collectiveKernels.peer}
	err := e.driver.check(p.module.result)
	for i := 0; i < len(p.sequences) && err == nil; i++ {
		p.sequences[i], err = e.NewSequence()
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *peerKernels) Multiprocessors() int { return int(p.module.multiprocessors) }

func (p *peerKernels) Clear(addr uintptr, n int) error {
	err := p.driver.check(C.weft_cuda_fill(p.context, p.own.handle, C.uintptr_t(addr), 0, C.size_t(n)))
	return errors.Join(err, p.own.Synchronize())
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

// launch calls enqueue, and orders that work after the earlier launches of the sequences.
func (p *peerKernels) launch(stream C.uintptr_t, sequences []accel.Sequence, enqueue func() C.weft_result) error {
	if broken := p.broken.Load(); broken != nil {
		return *broken
	}
	hasBegun := false
	err := p.InSequences(uintptr(stream), sequences, func() error {
		hasBegun = true
		return p.driver.check(enqueue())
	})
	if err != nil && hasBegun {
		broken := err
		p.broken.Store(&broken)
	}
	return err
}

func (p *peerKernels) InOrder(stream uintptr, queue int, enqueue func() error) error {
	return p.InSequences(stream, p.sequences[queue:][:1], enqueue)
}

func (p *peerKernels) Idle(queue int) (bool, error) { return p.sequences[queue].Idle() }

func (p *peerKernels) Close() (err error) {
	for _, s := range p.sequences {
		if s != nil {
			err = errors.Join(err, s.Close())
		}
	}
	return err
}
