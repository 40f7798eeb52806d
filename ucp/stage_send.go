package ucp

import (
	"slices"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// fill is the sender's copy of one piece into a stage of the receiver's.
type fill struct {
	job
	window
	d     *direct
	slot  uint8
	piece ucm.Buffer
}

// onFill starts a fill. Whatever comes of that, one filled frame answers it.
func (e *Endpoint) onFill(h uct.Header, payload []byte) {
	r, in := e.sends.Find(h.Key), wire.NewReader(payload)
	if e.claims == nil {
		e.violate("it lent a stage, and is not trusted")
		return
	}
	if r == nil || r.direct == nil { // it was cancelled, or a stream has swapped the buffer for a copy
		e.sendFilled(h.Flags, false)
		return
	}
	d := r.direct
	n, index, key := in.Int(), int(in.Byte()), in.Bytes()
	if in.Err() != nil || !r.offered || n == 0 || h.Arg > wire.MaxInt || uct.CheckRange(int(h.Arg), n, d.buffer.Len()) != nil ||
		index >= len(e.lanes) || e.lanes[index].domain == nil || len(d.fills) == len(staging{}.slots) {
		e.violate("it sent a malformed order to fill a stage")
		return
	}
	e.confirmed = max(e.confirmed, r.id)
	f := &fill{d: d, slot: h.Flags, piece: d.buffer.Sub(int(h.Arg), n)}
	f.e, f.owner, d.fills = e, f, append(d.fills, f)
	err := f.open(e.lanes[index], key, n)
	if err == nil {
		err = f.mapWindow(&f.window, d.gpu.Ordinal)
	}
	if err != nil {
		f.copied(err)
		return
	}
	f.enqueue()
}

func (f *fill) startChunk() bool {
	f.started(f.e.w.startCopy(f.d.gpu.Ordinal, f.mapped.Sub(0, f.piece.Len()), f.piece))
	return true
}

func (f *fill) copied(err error) {
	if err != nil {
		f.e.laneFailed(f.lane, err)
	}
	f.e.steps++
	f.end(err == nil)
}

func (f *fill) end(filled bool) {
	f.queued.Remove()
	f.d.fills = slices.DeleteFunc(f.d.fills, func(other *fill) bool { return other == f })
	f.e.logRelease(f.close())
	f.e.sendFilled(f.slot, filled)
}

// stopFills reports whether none reads the buffer any more.
func (d *direct) stopFills() bool {
	for i := len(d.fills) - 1; i >= 0; i-- {
		if f := d.fills[i]; f.pending == nil {
			f.end(false)
		} else {
			f.idle()
		}
	}
	return len(d.fills) == 0
}

func (e *Endpoint) sendFilled(slot uint8, filled bool) {
	e.sendControl(uct.Header{Kind: frameFilled, Key: uint64(slot), Arg: uint64(index(filled))}, nil)
}
