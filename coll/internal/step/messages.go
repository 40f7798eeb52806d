package step

import (
	"fmt"
	"math/bits"
	"slices"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/ucm"
)

// A step by messages goes through the leader of each of the Layout's Groups:
//
//	rank          its leader          other leaders
//	slot    ->
//	              slots so far  <->   slots so far     ⌈log G⌉ times, for G groups
//	        <-    all slots, or an answer
//
// The leaders run Bruck's all-gather. An answer is a slot whose first word is 0. A leader sends one
// only in CollectAnswer, and only if all signatures match.

// messageExchange is the part of an Exchange that only messages need. Its members are the ranks.
type messageExchange struct {
	groups   [][]int
	ownGroup int // an index into groups

	own      []byte // this rank's next slot, and then each answer of a leader
	gathered []byte // the slots of groups groupAt(0), groupAt(1) and so on, without gaps
	end      int    // the bytes of gathered that hold checked slots
	secret   bool   // the payloads of the running step hold addresses or keys
}

func newMessageExchange(t Team, capacity int) *Exchange {
	x := &Exchange{Team: t, Capacity: capacity, slots: make([][]byte, t.Size())}
	x.own = make([]byte, PayloadAt+capacity)
	x.gathered = make([]byte, t.Size()*len(x.own))
	return x
}

// SetUpGroups makes the following steps use the Layout's Groups. All ranks call it after the same step.
func (r *Runner) SetUpGroups() {
	if r.OK() && r.All.Shm == nil {
		r.Layout.Groups = r.Layout.ChooseGroups()
		r.All.setGroups(r.Layout.Groups)
	}
}

func (x *Exchange) setGroups(groups [][]int) {
	x.groups = groups
	x.ownGroup = slices.IndexFunc(groups, func(ranks []int) bool { return slices.Contains(ranks, x.Me) })
}

// inPairs reports whether the leaders can exchange their slots in pairs. That is faster than to send
// to one and receive from another, since TCP's acknowledgements then travel with the data.
func (x *Exchange) inPairs() bool { return len(x.groups)&(len(x.groups)-1) == 0 }

// groupAt returns the group whose slots are at position i of gathered.
func (x *Exchange) groupAt(i int) []int {
	if x.inPairs() { // the farthest partner comes first, as in recursive halving
		rounds := bits.TrailingZeros(uint(len(x.groups)))
		distance := bits.Reverse(uint(i)) >> (bits.UintSize - rounds)
		return x.groups[x.ownGroup^int(distance)]
	}
	return x.groups[(x.ownGroup+i)%len(x.groups)]
}

// Answer writes to payload what one rank needs of a step, and returns its length. It may read every
// rank's Payload. payload has Capacity bytes, and still holds the answer for the previous rank.
type Answer func(rank int, payload []byte) (length int)

// CollectAnswer is Collect for an exchange by messages, in which only the leaders get the payloads.
// A leader calls answer for each rank of its group. All ranks return their own answer, which is valid
// until the next use of the exchange, or nil if the call has failed.
func (r *Runner) CollectAnswer(x *Exchange, answer Answer) []byte {
	payload := r.collectByMessages(x, answer)
	if payload == nil {
		r.compareSignatures(x)
		if r.OK() {
			r.failMalformed(x.groupAt(0)[0])
		}
	}
	if !r.OK() {
		return nil
	}
	return payload
}

// collectByMessages returns this rank's answer if it gets one. Otherwise it fills x.slots. answer may be nil.
func (r *Runner) collectByMessages(x *Exchange, answer Answer) (payload []byte) {
	group := x.groupAt(0)
	if group[0] != x.Me {
		return r.askLeader(x, answer != nil)
	}
	r.gatherGroup(x)
	r.exchangeAmongLeaders(x, 1)
	if answer != nil && r.signaturesMatch(x) {
		return r.answerGroup(x, answer)
	}
	for _, rank := range group[1:] {
		r.postSend(rank, tags.Exchange, x.messageBuffer(x.gathered[:x.end]))
	}
	r.Flush()
	return nil
}

func (x *Exchange) ownSlot() []byte { return x.own[:le.Uint64(x.own)] }

func (r *Runner) askLeader(x *Exchange, takesAnswer bool) (payload []byte) {
	leader := x.groupAt(0)[0]
	x.end = 0
	r.postRecv(leader, tags.Exchange, x.messageBuffer(x.gathered))
	r.postSend(leader, tags.Exchange, x.messageBuffer(x.ownSlot()))
	limit := r.WaitRecvs(0)
	r.WaitSends(0)
	if takesAnswer && limit >= PayloadAt && le.Uint64(x.gathered) == 0 {
		return x.gathered[PayloadAt:][:x.Capacity]
	}
	for i := range x.groups {
		r.takeSlots(x, x.groupAt(i), leader, limit)
	}
	return nil
}

func (r *Runner) gatherGroup(x *Exchange) {
	group := x.groupAt(0)
	maxSlot := len(x.own)
	x.end = 0
	for i := 1; i < len(group); i++ {
		r.postRecv(group[i], tags.Exchange, x.messageBuffer(x.gathered[i*maxSlot:][:maxSlot]))
	}
	r.takeSlots(x, group[:1], x.Me, copy(x.gathered, x.ownSlot()))
	for i := 1; i < len(group); i++ {
		n := r.WaitRecvs(len(group) - 1 - i)
		if !r.OK() {
			return
		}
		copy(x.gathered[x.end:], x.gathered[i*maxSlot:][:n])
		r.takeSlots(x, group[i:i+1], group[i], x.end+n)
	}
}

// exchangeAmongLeaders is Bruck's all-gather, from the round in which a leader has the slots of that many groups.
func (r *Runner) exchangeAmongLeaders(x *Exchange, have int) {
	for ; have < len(x.groups) && r.OK(); have *= 2 {
		r.exchangeRound(x, have, ucm.Buffer{})
	}
}

// exchangeRound sends the slots that this leader has so far, followed by carried. It receives the slots of as many
// groups, and returns what follows them.
func (r *Runner) exchangeRound(x *Exchange, have int, carried ucm.Buffer) []byte {
	groups := len(x.groups)
	wanted := min(have, groups-have)
	from := x.groupAt(have)[0]
	to := from
	if !x.inPairs() {
		to = x.groupAt(groups - have)[0]
	}
	sendLength := x.end
	if wanted < have { // the last round needs only the first slots
		sendLength = len(x.gathered) - len(x.slots[x.groupAt(wanted)[0]])
	}
	out := x.messageBuffer(x.gathered[:sendLength])
	if carried.Len() > 0 {
		out = ucm.Vector(out, carried)
	}
	r.postRecv(from, tags.Exchange, x.messageBuffer(x.gathered[x.end:]))
	r.postSend(to, tags.Exchange, out)
	limit := x.end + r.WaitRecvs(0)
	for i := range wanted {
		r.takeSlots(x, x.groupAt(have+i), from, limit)
	}
	if !r.OK() {
		return nil
	}
	return x.gathered[x.end:limit]
}

func (r *Runner) answerGroup(x *Exchange, answer Answer) (ownPayload []byte) {
	payload := x.own[PayloadAt:]
	le.PutUint64(x.own, 0)
	for _, rank := range x.groupAt(0)[1:] {
		n := answer(rank, payload)
		r.postSend(rank, tags.Exchange, ucm.Bytes(x.own[:PayloadAt+n]))
		r.Flush()
		if !r.OK() {
			return nil
		}
	}
	answer(x.Me, payload)
	r.Flush()
	return payload
}

// takeSlots checks and records the next slots of gathered, which a sender has filled up to limit.
func (r *Runner) takeSlots(x *Exchange, ranks []int, sender, limit int) {
	for _, rank := range ranks {
		if !r.OK() {
			return
		}
		slot := x.gathered[x.end:]
		n := le.Uint64(slot)
		if n < PayloadAt || n > uint64(min(len(x.own), limit-x.end)) {
			r.failMalformed(sender)
			return
		}
		x.slots[rank] = slot
		x.end += int(n)
	}
}

func (r *Runner) failMalformed(sender int) {
	r.Fail(fmt.Errorf("rank %d: %w", sender, fault.ErrMalformed))
}

func (x *Exchange) messageBuffer(b []byte) ucm.Buffer {
	if x.secret {
		return tags.SecretBuffer(b)
	}
	return ucm.Bytes(b)
}
