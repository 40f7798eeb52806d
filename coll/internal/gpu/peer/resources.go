package peer

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// resources are the GPU and the memory of a rank. They last until the Comm closes, since graphs hold their addresses.
type resources struct {
	*gpu.Device
	monitor    *fault.Monitor
	kernels    accel.PeerKernels
	pageMemory *ucm.Allocation
	page       *accel.PeerPage // its words Reserved and Released are for reservations
	lateStream accel.Stream    // for late launches, since a reservation may block the engine's stream

	// These do not change after the set-up.
	comm           accel.PeerComm
	smallLimit     int // the longest piece that goes with flags
	scratch        *gpu.SharedAllocation
	othersScratch  []*gpu.SharedAllocation // of the other ranks in this process
	scratchMapping mapping
	hasLeaders     bool     // some ranks share a GPU, and one of them launches their kernels
	sharing        *sharing // nil unless this rank is one of those

	stage      stage
	stageBytes atomic.Int64

	reservations reservations
	collectives  collectiveLauncher
	transfers    transferLauncher
	watchdog     *watchdog // nil if open has failed
}

// open loads the kernels, and starts the watchdog. It takes over d.
func open(ctx context.Context, d *gpu.Device, m *fault.Monitor) (*resources, error) {
	res := &resources{Device: d, monitor: m}
	res.reservations.endStallWatch = func() {}
	if err := d.OpenAndLoad(ctx, res.loadKernels); err != nil {
		return nil, err
	}
	err := res.mapWords()
	if err == nil {
		res.lateStream, err = d.Driver.NewStream(d.Ordinal)
	}
	if err != nil {
		return nil, errors.Join(err, res.close())
	}
	res.watchdog = startWatchdog(d, m, &res.page.PeerWords)
	context.AfterFunc(m.P2PScope.Ctx, res.reservations.onCommFailure)
	d.DelayFrees(func() {
		res.reservations.awaitReleases()
		res.watchdog.awaitKernels()
	})
	return res, nil
}

func (res *resources) loadKernels() (err error) {
	if err := res.LoadKernels(); err != nil { // calls that fail before their launch are filled by one of these
		return err
	}
	res.kernels, err = res.OpenPeerKernels()
	return err
}

// pageBytes is the size of an accel.PeerPage, in whole pages.
var pageBytes = op.CeilDiv(int(unsafe.Sizeof(accel.PeerPage{})), os.Getpagesize()) * os.Getpagesize()

// mapWords pins only the words of the page, since this rank's kernels do not read its descriptors.
func (res *resources) mapWords() (err error) {
	res.pageMemory, err = ucm.Alloc(memtype.Host, pageBytes)
	if err != nil {
		return err
	}
	memory := res.pageMemory.Buffer()
	shmem.FindSegment(memory.Pointer(), memory.Len()).KeepOnFree() // a sharer's stream may still wait for its words
	res.page = (*accel.PeerPage)(unsafe.Pointer(&memory.Bytes()[0]))
	addr, err := res.MapHost(memory.Pointer(), max(accel.PeerWordsBytes, os.Getpagesize()))
	res.comm.Words = uint64(addr)
	res.reservations.released = &res.page.Released
	return err
}

func (res *resources) allocateScratch() (err error) {
	const granularity = 2 << 20 // a peer's mapping of another size is slower
	res.comm.Size = uint32(op.CeilDiv(int(res.comm.Size), granularity) * granularity)
	res.scratch, err = gpu.AllocShared(res.Ordinal, int(res.comm.Size))
	if err != nil {
		return err
	}
	return res.kernels.Clear(res.scratch.Pointer(), int(res.comm.ChunksAt))
}

// refScratchOf keeps the scratch memory of another rank of this process allocated until close.
func (res *resources) refScratchOf(addr uintptr) error {
	scratch, err := gpu.RefShared(addr)
	if err == nil {
		res.othersScratch = append(res.othersScratch, scratch)
	}
	return err
}

// streamOf returns the stream for a call's kernel, and whether it is capturing a graph.
func (res *resources) streamOf(k *op.Call) (stream uintptr, capturing bool, err error) {
	if !k.Stream.Ordered {
		return res.Stream(), false, nil
	}
	if err := res.CheckDefaultStream(k); err != nil {
		return 0, false, err
	}
	capturing, err = res.Capturing(k.Stream.Handle)
	if capturing && !k.Stream.Posted {
		err = errors.New("a blocking call cannot be captured in a graph")
	}
	return k.Stream.Handle, capturing, err
}

// awaitIdle waits until no kernel runs or is queued, or the GPU has failed.
func (res *resources) awaitIdle() {
	for queue := range accel.PeerQueues {
		gpu.Poll(0, func() bool {
			idle, err := res.kernels.Idle(queue)
			return idle || err != nil
		})
	}
}

// close may return before the memory is freed, if a stream has yet to reach a kernel.
func (res *resources) close() error {
	res.watchdog.awaitRequests()
	res.Users.Go(res.awaitIdle) // closing the engine would keep the host from filling the output of a request
	return res.CloseAndFree(func() error {
		res.sharing.stop()
		res.watchdog.stop()
		res.collectives.closeWindows()
		res.scratchMapping.close()
		err := errors.Join(res.sharing.close(), res.kernels.Close(), res.freeStage())
		for _, scratch := range append(res.othersScratch, res.scratch) {
			err = errors.Join(err, scratch.Unref())
		}
		if res.lateStream != nil {
			err = errors.Join(err, res.lateStream.Close())
		}
		if res.pageMemory != nil {
			err = errors.Join(err, res.pageMemory.Free())
		}
		return err
	})
}
