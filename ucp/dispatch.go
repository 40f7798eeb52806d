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
	case h.Kind != frameWhole || h.Arg != 0 || !protocolOf(h).isWhole():
		e.receive(h, payload)
	case e.awaited.buffer != nil:
		e.receiveAwaited(h, payload)
	default:
		e.receivePosted(h, payload)
	}
}

// receive is the general path, for any frame.
func (e *Endpoint) receive(h uct.Header, payload []byte) {
	switch s := spaceOf(h); {
	case e.state == stateLeaving && h.Kind != frameGoodbye:
	case s >= spaceCount:
		e.violate("unknown space %d", s)
	case h.Kind == frameWhole:
		e.onWhole(s, h, payload)
	default:
		e.dispatch(s, h, payload)
	}
}

func (e *Endpoint) dispatch(s space, h uct.Header, payload []byte) {
	switch h.Kind {
	case frameBegin:
		e.onBegin(s, h, payload)
	case frameOffer:
		e.onOffer(s, h, payload)
	case frameData, frameAbort, framePushed, frameReady:
		if m := e.incomplete.Find(h.Key); m != nil {
			m.onFrame(h, payload)
		}
	case frameStream, framePush, frameReceived, frameRefused:
		if r := e.sends.Find(h.Key); r != nil {
			e.confirmed = max(e.confirmed, r.id)
			r.onReply(h, payload)
		}
	case frameFill:
		e.onFill(h, payload)
	case frameFilled:
		e.onFilled(h)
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
		if e.sends.Find(h.Key) != nil || s == spaceStream && e.stream.writing() {
			e.steps++
		}
	case frameReset:
		e.peerAborted = true
	case frameDraining:
		e.onDraining()
	case frameGoodbye:
		e.onGoodbye(h)
	case frameAttach, frameGet, frameFlush, frameAtomic:
		e.onQuestion(h, payload)
	case frameList:
		e.onList(h.Key, payload)
	case framePut, framePutListed:
		e.onPut(h, payload)
	case frameDetach:
		e.onDetach(h.Key)
	case frameReply:
		e.steps++
		e.onGetReply(h, payload)
	case frameAnswer:
		e.onAnswer(h, payload)
	case frameRevoked:
		if remote := e.remotes[h.Key]; remote != nil {
			remote.end(errRegionClosed)
		}
	default:
		e.violate("unknown frame %d", h.Kind)
	}
}

func (m *inbound) onFrame(h uct.Header, payload []byte) {
	switch h.Kind {
	case frameData:
		m.onData(h, payload)
	case frameAbort:
		m.onAbort()
	case framePushed:
		m.onPushed(h)
	case frameReady:
		m.onReady()
	}
}

func (r *request) onReply(h uct.Header, payload []byte) {
	switch h.Kind {
	case frameStream:
		r.onStreamOrder(h)
	case framePush:
		r.onPush(h, payload)
	case frameReceived:
		if h.Arg != 0 {
			r.travel = unpackTravel(h.Arg)
		}
		r.finish(nil)
	case frameRefused:
		if r.e.state == stateDraining {
			r.e.unfinished++
		}
		r.finish(ErrAborted)
	}
}

func (f *frameReceiver) Place(h uct.Header, n int) (b ucm.Buffer) {
	switch e := (*Endpoint)(f); {
	case e.state == stateLeaving:
	case h.Kind == frameData && e.incomplete.Find(h.Key) != nil:
		b = e.incomplete.Find(h.Key).place(h, n)
	case h.Kind == framePut || h.Kind == framePutListed:
		b, _ = e.placePut(h, n)
	case h.Kind == frameReply:
		b = e.placeGetReply(h, n)
	}
	return inPlace(b)
}

func (f *frameReceiver) Placed(h uct.Header, n int) {
	switch h.Kind {
	case frameData:
		m := f.incomplete.Find(h.Key)
		if m.landing() {
			m.receive.placed(n)
		}
		m.advance(n)
	case frameReply:
		f.steps++
		q := (*Endpoint)(f).question(h.Key)
		q.request.placed(n)
		q.received += n
	}
}
