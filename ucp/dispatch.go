package ucp

import (
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// frameReceiver is an endpoint's uct.Receiver, without those methods in its API.
//
// Nothing in a frame is trusted, and a payload in shared memory can change as it
// is read. A frame about an unknown message is normal: it crossed a cancellation.
type frameReceiver Endpoint

func (f *frameReceiver) Receive(h uct.Header, payload []byte) {
	e := (*Endpoint)(f)
	e.raceSync()
	switch {
	case h.Kind != frameEagerOnly || h.Arg != 0 || !protocolOf(h).isEagerOnly():
		e.receive(h, payload)
	case e.inlineRecv.buffer != nil:
		e.receiveInline(h, payload)
	default:
		e.receivePosted(h, payload)
	}
}

// receive is the general path, for any frame.
func (e *Endpoint) receive(h uct.Header, payload []byte) {
	switch s := msgClassOf(h); {
	case e.state == stateFINSent && h.Kind != frameFIN:
	case s >= classCount:
		e.protocolError("unknown space %d", s)
	case h.Kind == frameEagerOnly:
		e.onEagerOnly(s, h, payload)
	default:
		e.dispatch(s, h, payload)
	}
}

func (e *Endpoint) dispatch(s msgClass, h uct.Header, payload []byte) {
	switch h.Kind {
	case frameEagerFirst:
		e.onEagerFirst(s, h, payload)
	case frameRTS:
		e.onRTS(s, h, payload)
	case frameData, frameAbort, frameATP, frameStreamReady:
		if m := e.incomplete.Find(h.Key); m != nil {
			m.onFrame(h, payload)
		}
	case frameCTS, frameRTR, frameATS, frameNACK:
		if r := e.sends.Find(h.Key); r != nil {
			e.confirmedID = max(e.confirmedID, r.id)
			r.onReply(h, payload)
		}
	case frameStageRTR:
		e.onStageRTR(h, payload)
	case frameStageATP:
		e.onStageATP(h)
	case frameCredit:
		e.onCredit(s, h, payload)
	case frameCreditRequest:
		e.onCreditRequest(s, h)
	case frameCreditRelease:
		e.onCreditRelease(s, h)
	case frameCommit:
		e.byteStream().onCommit(h.Key)
	case frameStreamEnd:
		e.byteStream().onEnd(h.Arg != 0)
	case framePing:
		e.owesPong = true
		e.sendPongIfOwed()
	case framePong:
		e.onPong()
	case frameProgress:
		if e.sends.Find(h.Key) != nil || s == classStream && e.stream.writing() {
			e.steps++
		}
	case frameReset:
		e.peerAborted = true
	case frameDraining:
		e.onDraining()
	case frameFIN:
		e.onFIN(h)
	case frameAttach, frameGet, frameFlush, frameAtomic:
		e.onRMARequest(h, payload)
	case frameExtentList:
		e.onList(h.Key, payload)
	case framePut, framePutExtents:
		e.onPut(h, payload)
	case frameDetach:
		e.onDetach(h.Key)
	case frameGetData:
		e.steps++
		e.onGetData(h, payload)
	case frameRMAReply:
		e.onRMAReply(h, payload)
	case frameRevoked:
		if remote := e.remotes[h.Key]; remote != nil {
			remote.end(errRegionClosed)
		}
	default:
		e.protocolError("unknown frame %d", h.Kind)
	}
}

func (m *recvDesc) onFrame(h uct.Header, payload []byte) {
	switch h.Kind {
	case frameData:
		m.onData(h, payload)
	case frameAbort:
		m.onAbort()
	case frameATP:
		m.onATP(h)
	case frameStreamReady:
		m.onReady()
	}
}

func (r *request) onReply(h uct.Header, payload []byte) {
	switch h.Kind {
	case frameCTS:
		r.onCTS(h)
	case frameRTR:
		r.onRTR(h, payload)
	case frameATS:
		if h.Arg != 0 {
			r.packedRoute = unpackRoute(h.Arg)
		}
		r.finish(nil)
	case frameNACK:
		if r.e.state == stateDraining {
			r.e.unfinished++
		}
		r.finish(ErrAborted)
	}
}

func (f *frameReceiver) Place(h uct.Header, n int) (b ucm.Buffer) {
	switch e := (*Endpoint)(f); {
	case e.state == stateFINSent:
	case h.Kind == frameData && e.incomplete.Find(h.Key) != nil:
		b = e.incomplete.Find(h.Key).place(h, n)
	case h.Kind == framePut || h.Kind == framePutExtents:
		b, _ = e.placePut(h, n)
	case h.Kind == frameGetData:
		b = e.placeGetData(h, n)
	}
	return inPlace(b)
}

func (f *frameReceiver) Placed(h uct.Header, n int) {
	switch h.Kind {
	case frameData:
		m := f.incomplete.Find(h.Key)
		if m.landsInReceive() {
			m.receive.placed(n)
		}
		m.advance(n)
	case frameGetData:
		f.steps++
		q := (*Endpoint)(f).openRequest(h.Key)
		q.request.placed(n)
		q.received += n
	}
}
