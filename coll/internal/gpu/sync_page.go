package gpu

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/coll/internal/shm"
	"github.com/weft/weft/internal/accel"
)

// syncPage has the counters that order one rank's streams and kernels with those of the other
// ranks of its host. It is the first page of that rank's area in package shm. From
// shm.SyncSlotsAt on, each cache line is one SyncSlot:
//
//	slot 0        slot 1                      slot 2
//	| collectives | p2p with local rank 0     | p2p with local rank 1     | ...
//
// A rank without shared memory has a private page.
type syncPage struct {
	memory     unsafe.Pointer // a separate mapping, since unpinning it may end after the area is unmapped
	deviceAddr uintptr
}

const _ = uint(shm.SlotsAt - shm.SyncSlotsAt - (1+accel.MaxOperands)*shm.CacheLine) // all slots must fit

// SyncSlot is one cache line of a sync page.
type SyncSlot struct {
	*syncWords
	deviceAddr uintptr
}

type syncWords struct {
	accel.LaunchWords // count the kernels that the page's owner launches
	// ready counts the operations that the owner's streams have reached, of those for which
	// another rank launches kernels.
	ready atomic.Uint32

	// These stay 0 until an operation fails; see release.go.
	filled          atomic.Uint64 // a mark of the first leader's launch numbers: the owner's streams may pass those operations
	forced          atomic.Uint64 // a mark of the values of ready that Semaphore.force has stored
	abortedLaunches atomic.Uint32 // the owner's aborted launches that have ended
}

func (p syncPage) slot(i int) SyncSlot {
	at := shm.SyncSlotsAt + i*shm.CacheLine
	return SyncSlot{(*syncWords)(unsafe.Add(p.memory, at)), p.deviceAddr + uintptr(at)}
}

// Ready is signaled once the owner's stream has reached the operation with that sequence number.
func (s SyncSlot) Ready(seq uint32) Semaphore {
	return Semaphore{&s.ready, s.deviceAddr + unsafe.Offsetof(syncWords{}.ready), seq, &s.forced}
}

// launchDone is signaled once the owner's kernel with that launch number has ended.
func (s SyncSlot) launchDone(launch uint32) Semaphore {
	return Semaphore{&s.Done, s.deviceAddr + unsafe.Offsetof(syncWords{}.Done), launch, nil}
}

// mapSyncPage maps the first page of a shared area again. If area is nil, it maps a private page.
func mapSyncPage(area []byte) (_ syncPage, err error) {
	var memory unsafe.Pointer
	if area == nil {
		memory, err = unix.MmapPtr(-1, 0, nil, uintptr(os.Getpagesize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	} else {
		memory, err = MapAgain(area[:os.Getpagesize()])
	}
	return syncPage{memory: memory}, os.NewSyscallError("map a sync page", err)
}

// MapAgain makes a second mapping of shared memory, which mremap does if the old size is 0. A GPU may use
// that mapping after the first has ended.
func MapAgain(shared []byte) (unsafe.Pointer, error) {
	return unix.MremapPtr(unsafe.Pointer(&shared[0]), 0, nil, uintptr(len(shared)), unix.MREMAP_MAYMOVE)
}

func (p syncPage) unmap() error { return unix.MunmapPtr(p.memory, uintptr(os.Getpagesize())) }
