package coll

import (
	"errors"
	"fmt"

	"github.com/weft/weft/internal/diag/ranklist"
	"github.com/weft/weft/ucm"
)

// exchange is a step in which each member of a team shows all the others its call's
// header and a payload. Its pattern ignores the call, so it ends whatever the members
// pass. All then hold the same headers, and come to the same conclusion without
// another word. Every call starts with one among all ranks: that is the agreement.
//
// On a board it is one write and N-1 reads. Otherwise it is relayed in ⌈log N⌉
// messages, each with all that the sender has so far (Bruck's all-gather).
type exchange struct {
	team
	capacity int // of a payload
	// notes has each member's part in the latest step. A board's last until the
	// end of the next step, and relayed ones until its start.
	notes [][]byte
	board *board

	own, relayed []byte
	secret       bool // the payloads of the running step hold addresses or keys
}

// A note is laid out like this. The first word is the step's number on a board, and
// the note's length when it is relayed.
//
//	0      8        32
//	| word | header | payload
const (
	headerAt  = 8
	payloadAt = headerAt + headerSize
)

func newRelayExchange(t team, capacity int) *exchange {
	return &exchange{team: t, capacity: capacity, notes: make([][]byte, t.size()), own: make([]byte, payloadAt+capacity)}
}

// outbox returns this rank's payload in the next step.
func (x *exchange) outbox() []byte { return x.nextNote()[payloadAt:] }

func (x *exchange) nextNote() []byte {
	if x.board != nil {
		return x.board.nextNote()
	}
	return x.own
}

// payload has at least the exchange's capacity, whatever the member sent.
func (x *exchange) payload(member int) []byte { return x.notes[member][payloadAt:] }

// margin is what a call leaves free at the start of each payload. For long blocks on a
// board, it makes the rest start a cache line.
func (x *exchange) margin(k *call) int {
	if x.board == nil || x.board.revision < alignedRevision || k.longest <= tinyCall {
		return 0
	}
	return cacheLine - payloadAt
}

func (x *exchange) header(member int) *header { return (*header)(x.notes[member][headerAt:]) }

// show starts a step with the first n bytes of the outbox. look must follow.
func (r *runner) show(x *exchange, n int) {
	if !r.ok() {
		return
	}
	note := x.nextNote()
	*(*header)(note[headerAt:]) = r.header
	if x.board != nil {
		x.board.post()
	} else {
		le.PutUint64(note, uint64(payloadAt+n))
	}
}

// look ends a step, and reports whether all is well.
func (r *runner) look(x *exchange) bool {
	switch {
	case !r.ok():
	case x.board != nil:
		x.notes = r.readBoard(x.board)
	default:
		r.relay(x)
	}
	if !r.ok() {
		return false
	}
	for member := range x.notes {
		if member != x.me && !x.header(member).equal(&r.header) {
			r.fail(x.disagreement())
			return false
		}
	}
	return true
}

// agree is a step of all ranks that has no payload.
func (r *runner) agree() {
	r.show(r.all, 0)
	r.look(r.all)
}

// minPayload is the capacity that every exchange has, for tellAll.
const minPayload = 4 * 8

// tellAll is a step in which each rank gives at most four numbers. It returns them
// by rank, until the next tellAll, or nothing if the call has failed.
func (r *runner) tellAll(own ...int) [][4]int {
	if !r.ok() {
		return nil
	}
	for i, word := range own {
		le.PutUint64(r.all.outbox()[8*i:], uint64(word))
	}
	r.show(r.all, 8*len(own))
	if !r.look(r.all) {
		return nil
	}
	clear(r.told)
	for rank := range r.told {
		for i := range own {
			r.told[rank][i] = int(le.Uint64(r.all.payload(rank)[8*i:]))
		}
	}
	return r.told
}

var errGarbled = errors.New("its message is malformed")

// buffer returns a part of x.relayed for a transfer.
func (x *exchange) buffer(b []byte) ucm.Buffer {
	if x.secret {
		return secretBuffer(b)
	}
	return ucm.Bytes(b)
}

// relay collects the notes of members me, me+1 and so on, back to back.
func (r *runner) relay(x *exchange) {
	size, room := x.size(), len(x.own)
	if x.relayed == nil {
		x.relayed = make([]byte, size*room)
	}
	end := copy(x.relayed, x.own[:le.Uint64(x.own)])
	x.notes[x.me] = x.relayed
	for have := 1; have < size && r.ok(); have *= 2 {
		wanted, from := min(have, size-have), x.at(x.me+have)
		sent := end
		if wanted < have {
			sent = len(x.relayed) - len(x.notes[x.wrap(x.me+wanted)])
		}
		r.postRecv(from, tagRelay, x.buffer(x.relayed[end:][:wanted*room]))
		r.postSend(x.at(x.me-have), tagRelay, x.buffer(x.relayed[:sent]))
		limit := end + r.arrive()
		for i := 0; i < wanted && r.ok(); i++ {
			note := x.relayed[end:]
			n := le.Uint64(note)
			if n < payloadAt || n > uint64(min(room, limit-end)) {
				r.fail(fmt.Errorf("rank %d: %w", from, errGarbled))
				return
			}
			x.notes[x.wrap(x.me+have+i)], end = note, end+int(n)
		}
	}
	r.flush()
}

// errMixed ends the first step of a call to which ranks have taken different ways. All start it again.
var errMixed = errors.New("some ranks pass no GPU buffers, or have had the call staged")

// manners returns what some, and what all, of the latest step's headers have.
func (x *exchange) manners() (some, all manner) {
	all = ^all
	for member := range x.notes {
		m := x.header(member).decode().manner
		some, all = some|m, all&m
	}
	return some, all
}

// disagreement names the first member's call, and the first call that differs.
func (x *exchange) disagreement() error {
	if some, all := x.manners(); (some^all)&(offered|piecewise) != 0 {
		return errMixed
	}
	other := 0
	for other < len(x.notes)-1 && *x.header(other) == *x.header(0) {
		other++
	}
	return mismatch("%s, but %s", x.describeCamp(0), x.describeCamp(other))
}

// describeCamp says what a member called, and who called the same.
func (x *exchange) describeCamp(member int) string {
	var camp []int
	for other, rank := range x.ranks {
		if *x.header(other) == *x.header(member) {
			camp = append(camp, rank)
		}
	}
	if len(camp) == 1 {
		return fmt.Sprintf("rank %d called %s", camp[0], x.header(member).decode())
	}
	return fmt.Sprintf("ranks %s called %s", ranklist.Fold(camp), x.header(member).decode())
}
