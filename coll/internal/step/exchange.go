package step

import (
	"encoding/binary"
	"fmt"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/coll/internal/shm"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucm"
)

// Exchange carries steps among the members of a team. In a step, each member sends its call's
// header and a payload to all others:
//
//	write the payload to Outbox, Publish, Collect, read each member's Payload
//
// The pattern of a step does not depend on the call, so it ends even if the members have made
// different calls. All members then hold the same headers, and so detect a mismatch without any
// further message.
//
// In shared memory, a step is one write and N-1 reads. Otherwise it is Bruck's all-gather, which
// takes ⌈log N⌉ messages.
type Exchange struct {
	Team
	Capacity int           // the largest payload
	Shm      *shm.Exchange // nil if the exchange uses messages
	// slots has each member's part of the latest step. It is valid until the next Publish.
	slots [][]byte

	// These serve an exchange that uses messages.
	own      []byte // this rank's next slot
	gathered []byte // the slots of members Me, Me+1 and so on, without gaps
	secret   bool   // the payloads of the running step hold addresses or keys
}

// This is the layout of a slot. In shared memory, the first word is the number of the step. In a
// message, it is the length of the slot.
//
//	0      8        32
//	| word | header | payload
const (
	headerAt  = 8
	PayloadAt = headerAt + op.HeaderSize
)

var le = binary.LittleEndian

func newMessageExchange(t Team, capacity int) *Exchange {
	return &Exchange{Team: t, Capacity: capacity, slots: make([][]byte, t.Size()), own: make([]byte, PayloadAt+capacity)}
}

// Outbox returns the memory for this rank's payload in the next step.
func (x *Exchange) Outbox() []byte { return x.nextSlot()[PayloadAt:] }

func (x *Exchange) nextSlot() []byte {
	if x.Shm != nil {
		return x.Shm.NextSlot()
	}
	return x.own
}

// Payload returns a member's payload in the latest step. It has at least Capacity bytes, however
// few the member sent.
func (x *Exchange) Payload(member int) []byte { return x.slots[member][PayloadAt:] }

func (x *Exchange) header(member int) *op.Header { return (*op.Header)(x.slots[member][headerAt:]) }

// Publish starts a step with the first n bytes of the outbox. Collect must follow.
func (r *Runner) Publish(x *Exchange, n int) {
	if !r.OK() {
		return
	}
	slot := x.nextSlot()
	*(*op.Header)(slot[headerAt:]) = r.header
	if x.Shm != nil {
		x.Shm.Publish()
	} else {
		le.PutUint64(slot, uint64(PayloadAt+n))
	}
}

// Collect ends a step: it waits for all members, and compares their signatures. It returns OK.
func (r *Runner) Collect(x *Exchange) bool {
	switch {
	case !r.OK():
	case x.Shm != nil:
		x.slots, r.Err = x.Shm.Collect(r.Ctx)
	default:
		r.bruckAllGather(x)
	}
	if !r.OK() {
		return false
	}
	for member := range x.slots {
		if member != x.Me && !x.header(member).Equal(&r.header) {
			r.Fail(x.mismatchError())
			return false
		}
	}
	return true
}

// CheckSignatures is a step among all ranks without a payload. It is also a barrier.
func (r *Runner) CheckSignatures() {
	r.Publish(r.All, 0)
	r.Collect(r.All)
}

// bruckAllGather fills x.slots by messages. In each round, a rank sends the slots that it has so
// far, and receives as many.
func (r *Runner) bruckAllGather(x *Exchange) {
	size := x.Size()
	maxSlot := len(x.own)
	if x.gathered == nil {
		x.gathered = make([]byte, size*maxSlot)
	}
	end := copy(x.gathered, x.own[:le.Uint64(x.own)])
	x.slots[x.Me] = x.gathered
	for have := 1; have < size && r.OK(); have *= 2 {
		wanted := min(have, size-have)
		from := x.At(x.Me + have)
		sendLength := end
		if wanted < have { // the last round needs only the first slots
			sendLength = len(x.gathered) - len(x.slots[x.Wrap(x.Me+wanted)])
		}
		r.postRecv(from, tags.Exchange, x.messageBuffer(x.gathered[end:][:wanted*maxSlot]))
		r.postSend(x.At(x.Me-have), tags.Exchange, x.messageBuffer(x.gathered[:sendLength]))
		limit := end + r.WaitRecvs(0)
		for i := 0; i < wanted && r.OK(); i++ {
			slot := x.gathered[end:]
			n := le.Uint64(slot)
			if n < PayloadAt || n > uint64(min(maxSlot, limit-end)) {
				r.Fail(fmt.Errorf("rank %d: %w", from, fault.ErrMalformed))
				return
			}
			x.slots[x.Wrap(x.Me+have+i)] = slot
			end += int(n)
		}
	}
	r.Flush()
}

func (x *Exchange) messageBuffer(b []byte) ucm.Buffer {
	if x.secret {
		return tags.SecretBuffer(b)
	}
	return ucm.Bytes(b)
}
