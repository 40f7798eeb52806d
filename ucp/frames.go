package ucp

import (
	"sync/atomic"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// The frames that endpoints exchange, as uct.Header.Kind. Changing one means
// raising wireup.Version.
//
// Each side numbers its messages from 1, and the first three frames begin the next
// one. Their Flags hold a space and a protocol. An active message's key also holds
// the length of its header, which comes first in the payload.
//
//	frame     Key       Arg             payload
//	whole     tag       sync, guard     the message
//	begin     tag       size                             data frames follow
//	offer     tag       size            see offer        the sender waits
//	data      message   offset          a piece
//	abort     message                                    the sender gave up
//	pushed    message   all of it                        it has written its share
//	ready     message                                    its stream has reached it
//	filled    slot      done                             the stage is yours again
//	fill      message   offset          see staged.ask   into the slot in Flags
//	stream    message   length                           send data frames
//	push      message   length          see orderPush    write into my buffer
//	received  message   travel                           the send has succeeded
//	refused   message                                    the receiver gave up
//	credit    messages  bytes                            for the space in Flags
//	draining                                             Shutdown waits for sends
//	goodbye   arrived
//
// For remote access, the initiator numbers its attachments and its questions. Each
// question gets one answer, whose Flags hold a verdict.
//
//	attach    question  attachment      the key's secret
//	get       question  attachment      offsets and lengths
//	flush     question  attachment
//	atomic    question  attachment      see sendAtomic   question 0 wants no answer
//	put       attachment offset         data
//	list      attachment                offsets and lengths, in place of the last list
//	listed    attachment offset in it   data
//	detach    attachment
//	reply     question  offset          data of a get
//	answer    question  the old value   see describe, for an attach
//	revoked   attachment
const (
	frameWhole uint8 = iota + 1
	frameBegin
	frameOffer
	frameData
	frameAbort
	framePushed
	frameStream
	framePush
	frameReceived
	frameRefused
	frameCredit
	frameDraining
	frameGoodbye
	frameAttach
	frameGet
	frameFlush
	frameAtomic
	framePut
	frameList
	framePutListed
	frameDetach
	frameReply
	frameAnswer
	frameRevoked
	frameReady
	frameFill
	frameFilled
)

func flagsOf(s space, p protocolID) uint8 { return uint8(s)<<4 | uint8(p) }
func spaceOf(h uct.Header) space          { return space(h.Flags >> 4) }
func protocolOf(h uct.Header) protocolID  { return protocolID(h.Flags & 0xf) }

func keyOf(t Tag, header []byte) uint64 { return uint64(t) | uint64(len(header))<<32 }

// splitKey undoes keyOf for an active message, and takes its header off the payload.
func splitKey(key uint64, payload []byte) (t Tag, header, rest []byte, ok bool) {
	n := key >> 32
	if n > MaxHeader || n > uint64(len(payload)) {
		return 0, nil, nil, false
	}
	return Tag(uint32(key)), payload[:n:n], payload[n:], true
}

// frameReceiver is an endpoint's uct.Receiver, without those methods in its API.
//
// Nothing in a frame is trusted, and a payload in shared memory can change as it
// is read. A frame about an unknown message is normal: it crossed a cancellation.
type frameReceiver Endpoint

func (f *frameReceiver) Receive(h uct.Header, payload []byte) {
	e := (*Endpoint)(f)
	raceSync()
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
		e.onCredit(s, h)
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
		q := (*Endpoint)(f).question(h.Key)
		q.request.placed(n)
		q.received += n
	}
}

func (e *Endpoint) sendAbort(id uint64) { e.sendControl(uct.Header{Kind: frameAbort, Key: id}, nil) }

func (e *Endpoint) sendRefusal(id uint64) {
	e.sendControl(uct.Header{Kind: frameRefused, Key: id}, nil)
}

func (e *Endpoint) sendReceipt(id uint64, t travel) {
	e.sendControl(uct.Header{Kind: frameReceived, Key: id, Arg: t.pack()}, nil)
}

var raceClock atomic.Uint64

// raceSync shows the race detector that a frame is sent before it is received,
// which it cannot see through shared memory.
func raceSync() {
	if raceEnabled {
		raceClock.Add(1)
	}
}
