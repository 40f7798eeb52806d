package ucp

import (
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
//	stream    message   length                           send data frames; Flags 1: await a receipt
//	push      message   length          see orderPush    write into my buffer
//	received  message   travel                           the send has succeeded
//	refused   message                                    the receiver gave up
//	commit    message                                    deliver this segment of the byte stream
//	end                 closed                           of the byte stream; closed: of reading too
//	credit    arrived                   grant, window    for the space in Flags; see credit.go
//	request   messages  bytes                            the sender lacks this credit
//	release   messages  bytes                            the sender gives this credit back
//	ping                                                 answered by a pong
//	draining                                             Shutdown waits for sends
//	progress  message                                    a piece was fetched, or read, from a side that drains
//	goodbye   arrived
//	reset                                                the endpoint was aborted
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
//	answer    question  the old value   see describe, for an attach; for a flush, Arg counts faulted writes
//	revoked   attachment
const (
	frameEagerOnly uint8 = iota + 1
	frameEagerFirst
	frameRTS
	frameData
	frameAbort
	frameATP
	frameCTS
	frameRTR
	frameATS
	frameNACK
	frameCredit
	frameDraining
	frameFIN
	frameAttach
	frameGet
	frameFlush
	frameAtomic
	framePut
	frameExtentList
	framePutExtents
	frameDetach
	frameGetData
	frameRMAReply
	frameRevoked
	frameStreamReady
	frameStageRTR
	frameStageATP
	frameCommit
	frameStreamEnd
	frameCreditRequest
	frameCreditRelease
	framePing
	framePong
	frameProgress
	frameReset
)

func flagsOf(s msgClass, p protocolID) uint8 { return uint8(s)<<4 | uint8(p) }
func msgClassOf(h uct.Header) msgClass       { return msgClass(h.Flags >> 4) }
func protocolOf(h uct.Header) protocolID     { return protocolID(h.Flags & 0xf) }

func keyOf(t Tag, header []byte) uint64 { return uint64(t) | uint64(len(header))<<32 }

// splitKey undoes keyOf for an active message, and takes its header off the payload.
func splitKey(key uint64, payload []byte) (t Tag, header, rest []byte, ok bool) {
	n := key >> 32
	if n > MaxHeader || n > uint64(len(payload)) {
		return 0, nil, nil, false
	}
	return Tag(uint32(key)), payload[:n:n], payload[n:], true
}

func (e *Endpoint) sendAbort(id uint64) { e.sendControl(uct.Header{Kind: frameAbort, Key: id}, nil) }

func (e *Endpoint) sendNACK(id uint64) {
	e.sendControl(uct.Header{Kind: frameNACK, Key: id}, nil)
}

func (e *Endpoint) sendATS(id uint64, t packedRoute) {
	e.sendControl(uct.Header{Kind: frameATS, Key: id, Arg: t.pack()}, nil)
}
