package multihost

import (
	"context"
	"errors"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/shm"
	"github.com/weft/weft/coll/internal/step"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// resources are the GPU and all scratch memory of a rank. They last until the Comm closes or is suspended.
//
// *Wire memory* is what ucp sends and receives. It is pinned host memory, which kernels reach over
// PCIe, or GPU memory if the NICs have GPUDirect.
type resources struct {
	*gpu.Device
	rank    int
	stream  accel.Stream // of the ownStreamRunner
	counter accel.LaunchCounter

	images      *gpu.SharedAllocation
	imageSize   int
	narrowImage kernelBuffer // see local.go
	factor      kernelBuffer // a copy of the running call's stored factor
	pinned      *ucm.Allocation
	words       *pinnedWords
	pinnedWire  kernelBuffer
	gpuMemory   *ucm.Allocation // the allocation of gpuWire, or nil

	// The set-up adds these.
	sharding      *sharding
	memberImages  []kernelBuffer // the images of each rank of the host
	gpuWire       kernelBuffer   // empty without GPUDirect
	minDirectSize int            // the shortest message that a NIC moves to or from GPU memory by itself
	refs          []ucphook.BufferRef
	peerImages    []*gpu.SharedAllocation // the images of other ranks in this process, on which this rank has a reference

	// These serve each postedOp. Captured calls use the semaphores too.
	started, ended gpu.Semaphore
	issuedTicks    uint32 // Monitor.Mu guards it
	lastPosted     atomic.Pointer[postedOrder]
	cannotFill     bool // a fill has failed; only the op that is being released uses it
}

// pinnedWords are the start of the pinned memory. The wire memory follows in the next page.
type pinnedWords struct {
	accel.LaunchWords
	_       [shm.CacheLine - unsafe.Sizeof(accel.LaunchWords{})]byte
	started atomic.Uint32
	_       [shm.CacheLine - 4]byte
	ended   atomic.Uint32
}

const wireAt = 4096

// sizesFor returns the bytes of an image, and of the wire memory. An image grows with the number of
// shards in it, so that messages stay long. With both sizes, the pieces of any call have at least alignment bytes.
func sizesFor(p *step.Layout) (image, wire int) {
	const maxGrowth = 4
	growth := 1
	for _, members := range p.Hosts {
		growth = max(growth, min(len(members), maxGrowth))
	}
	image = alignUp(max(growth*p.Round, p.Ranks*alignment*maxWidening))
	wire = alignUp(max(8*p.Round, maxActiveChunks*2*accel.MaxOperands*p.Ranks*alignment*maxWidening))
	return image, wire
}

// open loads the kernels, and allocates the memory that does not depend on the other ranks. It takes over d.
func open(ctx context.Context, d *gpu.Device, r *step.Runner) (*resources, error) {
	if err := d.OpenWithKernels(ctx); err != nil {
		return nil, err
	}
	res := &resources{Device: d, rank: r.Rank()}
	if err := res.allocate(sizesFor(&r.Layout)); err != nil {
		return nil, errors.Join(err, res.close(nil))
	}
	d.DelayFrees(func() {
		if last := res.lastPosted.Load(); last != nil {
			<-last.released
		}
	})
	return res, nil
}

func (res *resources) allocate(imageSize, wireSize int) (err error) {
	res.stream, err = res.Driver.NewStream(res.Ordinal)
	if err != nil {
		return err
	}
	res.imageSize = imageSize
	narrowAt := imagesPerRank * imageSize
	factorAt := narrowAt + alignUp(imageSize/2)
	res.images, err = gpu.AllocShared(res.Ordinal, factorAt+alignment)
	if err != nil {
		return err
	}
	res.narrowImage = onGPU(res.images.Buffer()).part(span{narrowAt, factorAt})
	res.factor = onGPU(res.images.Buffer()).part(span{factorAt, factorAt + alignment})

	res.pinned, err = ucm.Alloc(memtype.Host, wireAt+wireSize)
	if err != nil {
		return err
	}
	all := res.pinned.Buffer()
	addr, err := res.MapHost(all.Pointer(), all.Len())
	if err != nil {
		return err
	}
	res.pinnedWire = kernelBuffer{all, addr}.part(span{wireAt, all.Len()})
	res.words = (*pinnedWords)(unsafe.Pointer(&all.Bytes()[0]))
	res.counter.Words = addr
	res.started = gpu.Semaphore{Word: &res.words.started, DeviceAddr: addr + unsafe.Offsetof(res.words.started)}
	res.ended = gpu.Semaphore{Word: &res.words.ended, DeviceAddr: addr + unsafe.Offsetof(res.words.ended)}
	return res.WaitValue(res.Stream(), res.started.DeviceAddr, 0) // not every driver lets a stream wait on memory
}

// close frees the memory only when busy is released, since stopped peers may still write to it.
func (res *resources) close(busy fault.BusyBuffers) error {
	return res.CloseAndFree(func() (err error) {
		busy.Wait()
		if res.stream != nil {
			err = res.stream.Close()
		}
		for _, images := range append(res.peerImages, res.images) {
			err = errors.Join(err, images.Unref())
		}
		for _, memory := range []*ucm.Allocation{res.pinned, res.gpuMemory} {
			if memory != nil {
				err = errors.Join(err, memory.Free())
			}
		}
		return err
	})
}
