package peer

import (
	"sync"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
)

// usage is the launch for which a descriptor or a mapping is needed.
type usage struct {
	stream   uintptr
	tickets  int    // the index in accel.PeerWords.Tickets
	ticket   uint32 // 0 for none
	captured bool
}

// descriptorUse is what the host remembers of a descriptor.
type descriptorUse struct {
	usage
	isGraphGone func() bool // nil unless the call is captured
	isFree      bool

	output ucm.Buffer // is filled after a failure
	holds  bool       // see accel.PeerHolds
}

// descriptors hands out the indexes of accel.PeerPage.Descriptors. It looks for unused ones only when none is free.
type descriptors struct {
	mu   sync.Mutex
	uses []descriptorUse // it grows up to accel.PeerDescriptors
	free []uint16
}

// descriptorsPerGrowth keeps the searches rare while few descriptors are in use.
const descriptorsPerGrowth = 64

// take returns count indexes, or nil if there are not that many. It appends them to room.
func (d *descriptors) take(room []uint16, count int, use descriptorUse, w *watchdog) []uint16 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.free) < count {
		d.refill(w)
	}
	rest := len(d.free) - count
	if rest < 0 {
		return nil
	}
	taken := append(room, d.free[rest:]...) //nolint:gocritic // room is only memory
	d.free = d.free[:rest]
	for _, index := range taken {
		d.uses[index] = use
	}
	return taken
}

func (d *descriptors) refill(w *watchdog) {
	for index := range d.uses {
		use := &d.uses[index]
		switch {
		case use.isFree:
		case use.captured && use.isGraphGone(), !use.captured && w.hasEnded(use.tickets, use.ticket):
			*use = descriptorUse{isFree: true}
			d.free = append(d.free, uint16(index))
		}
	}
	for len(d.free) < max(len(d.uses)/2, descriptorsPerGrowth) && len(d.uses) < accel.PeerDescriptors {
		d.free = append(d.free, uint16(len(d.uses)))
		d.uses = append(d.uses, descriptorUse{isFree: true})
	}
}

// useOf is for the descriptor of a request that has not ended.
func (d *descriptors) useOf(index uint16) descriptorUse {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.uses[index]
}
