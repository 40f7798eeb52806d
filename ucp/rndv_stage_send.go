package ucp

import (
	"slices"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// stageCopy is the sender's copy of one piece into a stage of the receiver's.
type stageCopy struct {
	copyTask
	remoteMapping
	d     *zcopyTransfer
	slot  uint8
	piece ucm.Buffer
}

// onStageRTR starts a fill. Whatever comes of that, one filled frame answers it.
func (e *Endpoint) onStageRTR(h uct.Header, payload []byte) {
	r, in := e.tx.sends.Find(h.Key), wire.NewReader(payload)
	if e.path.claims == nil {
		e.protocolError("it lent a stage, and is not trusted")
		return
	}
	if r == nil || r.zcopy == nil { // it was cancelled, or a stream has swapped the buffer for a copy
		e.sendStageATP(h.Flags, false)
		return
	}
	d := r.zcopy
	n, index, key := in.Int(), int(in.Byte()), in.Bytes()
	if in.Err() != nil || !r.sentRTS || n == 0 || h.Arg > wire.MaxInt || uct.CheckRange(int(h.Arg), n, d.buffer.Len()) != nil ||
		index >= len(e.path.lanes) || e.path.lanes[index].domain == nil || len(d.stageCopies) == len(stagedRecvs{}.slots) {
		e.protocolError("it sent a malformed order to fill a stage")
		return
	}
	e.tx.confirmedID = max(e.tx.confirmedID, r.id)
	f := &stageCopy{d: d, slot: h.Flags, piece: d.buffer.Sub(int(h.Arg), n)}
	f.e, f.owner, d.stageCopies = e, f, append(d.stageCopies, f)
	err := f.open(e.path.lanes[index], key, n)
	if err == nil {
		err = f.startMapping(&f.remoteMapping, d.gpu.Ordinal)
	}
	if err != nil {
		f.copied(err)
		return
	}
	f.enqueue()
}

func (f *stageCopy) startChunk() bool {
	f.started(f.e.w.startCopy(f.d.gpu.Ordinal, f.mapped.Sub(0, f.piece.Len()), f.piece))
	return true
}

func (f *stageCopy) copied(err error) {
	if err != nil {
		f.e.laneFailed(f.lane, err)
	}
	f.e.life.steps++
	f.end(err == nil)
}

func (f *stageCopy) end(filled bool) {
	f.queued.Remove()
	f.d.stageCopies = slices.DeleteFunc(f.d.stageCopies, func(other *stageCopy) bool { return other == f })
	f.e.logRelease(f.close())
	f.e.sendStageATP(f.slot, filled)
}

// stopStageCopies reports whether none reads the buffer any more.
func (d *zcopyTransfer) stopStageCopies() bool {
	for i := len(d.stageCopies) - 1; i >= 0; i-- {
		if f := d.stageCopies[i]; f.pending == nil {
			f.end(false)
		} else {
			f.idle()
		}
	}
	return len(d.stageCopies) == 0
}

func (e *Endpoint) sendStageATP(slot uint8, filled bool) {
	e.sendControl(uct.Header{Kind: frame.StageATP, Key: uint64(slot), Arg: uint64(boolToInt(filled))}, nil)
}
