package ucp

import (
	"fmt"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/uct"
)

// verdict is a target's word on an access. Its numbers are on the wire.
type verdict uint8

const (
	verdictDone verdict = iota
	verdictClosed
	verdictDenied
	verdictFailed
	verdictFault // the only one that leaves the attachment usable
)

var errRegionClosed = fmt.Errorf("region %w, or its key is not this peer's", ErrClosed)

// verdictOf judges a copy to or from a region.
func verdictOf(err error) verdict {
	switch {
	case err == nil:
		return verdictDone
	case isFault(err):
		return verdictFault
	}
	return verdictFailed
}

func (v verdict) err() error {
	switch v {
	case verdictDone:
		return nil
	case verdictClosed:
		return errRegionClosed
	case verdictDenied:
		return fmt.Errorf("%w by the peer", ErrAccess)
	case verdictFault:
		return errRegionFault
	}
	return fmt.Errorf("%w: it could not reach the region's memory, or has too many attached", ErrAborted)
}

// maxAttachments bounds what one peer can attach at a time.
const maxAttachments = 1 << 16

// attachment is the target's side of a peer's Remote.
type attachment struct {
	e      *Endpoint
	number uint64
	region *Region // nil once it is released
	// refusal is the first one of an access that wanted no answer. It is sticky,
	// so that no later answer or notification vouches for that access.
	refusal     verdict
	writeFaults uint64 // see rma_faults.go
	answering   int    // its answers in the endpoint's queue

	gate          claim.Gate // for a peer that accesses the memory itself
	registrations registrations
}

// attach makes an attachment for the peer, and appends what it is told of it:
//
//	length, rights, class, address modulo 8, gate, then (lane, key) to the end
func (e *Endpoint) attach(number uint64, secret []byte, out wire.Writer) (wire.Writer, verdict) {
	in := wire.NewReader(secret)
	region := e.w.regions[keyWith(in.Fixed(keySize))]
	switch {
	case region == nil || in.Err() != nil:
		return nil, verdictClosed
	case region.grantee != nil && region.grantee != e:
		return nil, verdictDenied
	case len(e.served) == maxAttachments || e.served[number] != nil:
		return nil, verdictFailed
	}
	a := &attachment{e: e, number: number, region: region}
	e.served[number], region.attachments[a] = a, struct{}{}
	e.holds++

	b, class := region.buffer, region.buffer.Class()
	if b.Len() > 0 {
		a.openLanes(class)
	}
	out = appendClass(out.Int(b.Len()).Byte(uint8(region.access)), class).Byte(uint8(b.Pointer() % 8))
	return a.registrations.appendKeys(out.Uint64(uint64(a.gate.Number))), verdictDone
}

func (a *attachment) openLanes(class ucm.Class) {
	e := a.e
	for l := range e.reaching(uct.Get|uct.Put|uct.Map, class) {
		if l.guarded() || a.openGate() {
			a.registrations.add(e, l, a.region.buffer, a.region.access)
		}
	}
}

// openGate reports whether the attachment has a gate.
func (a *attachment) openGate() (ok bool) {
	e := a.e
	if a.gate.Number != 0 || e.noPut != nil {
		return a.gate.Number != 0
	}
	a.gate, ok = e.claims.OpenGate()
	if !ok {
		e.w.warnOnce("a slower protocol is used", "gates", e, errOutOfClaims)
	}
	return ok
}

// verdict says whether accesses land. It accepts nil, for an unknown attachment.
func (a *attachment) verdict() verdict {
	if a == nil {
		return verdictClosed
	}
	return a.refusal
}

// reach returns the memory of an access, if the peer has the right to it.
func (a *attachment) reach(right Access, off uint64, n int) (ucm.Buffer, verdict) {
	if v := a.verdict(); v != verdictDone {
		return ucm.Buffer{}, v
	}
	b := a.region.buffer
	if a.region.access&right == 0 || off > wire.MaxInt || uct.CheckRange(int(off), n, b.Len()) != nil {
		return ucm.Buffer{}, verdictDenied
	}
	return b.Sub(int(off), n), verdictDone
}

// reachAll is reach for a list of offsets and lengths, which it joins.
func (a *attachment) reachAll(right Access, list []byte) (ucm.Buffer, verdict) {
	if len(list) > uct.MinCopy || len(list)%extentSize != 0 {
		return ucm.Buffer{}, verdictDenied
	}
	if v := a.verdict(); v != verdictDone {
		return ucm.Buffer{}, v
	}
	parts := a.e.parts[:0]
	defer func() { clear(parts) }()
	for in := wire.NewReader(list); in.More(); {
		part, v := a.reach(right, in.Uint64(), in.Int())
		if v != verdictDone || in.Err() != nil {
			return ucm.Buffer{}, verdictDenied
		}
		parts = append(parts, part)
	}
	a.e.parts = parts
	return ucm.Vector(parts...), verdictDone
}

// note records what came of an access that wanted no answer.
func (a *attachment) note(v verdict) {
	switch {
	case a.verdict() != verdictDone:
	case v == verdictFault:
		a.writeFaults++
	default:
		a.refusal = v
	}
}

// shut stops every access that has not begun.
func (a *attachment) shut() {
	a.refusal = verdictClosed
	if a.e.listedFor == a {
		a.e.listed, a.e.listedFor = ucm.Buffer{}, nil
	}
	if a.region != nil && a.gate.Number != 0 {
		a.gate.Shut()
	}
	if lender := a.e.lender; lender != nil && lender.op == opAnswer && lender.access.attachment == a {
		a.e.recall(lender)
	}
}

// revoke is shut on our initiative. The gate stays the peer's until it detaches.
func (a *attachment) revoke() {
	a.shut()
	a.e.sendControl(uct.Header{Kind: frameRevoked, Key: a.number}, nil)
}

// release lets go of the region of a shut attachment.
func (a *attachment) release() bool {
	if a.region == nil {
		return true
	}
	if a.gate.Number != 0 && !a.gate.Empty() && !a.e.exited() {
		return false
	}
	delete(a.region.attachments, a)
	a.region = nil
	a.e.logRelease(a.registrations.close())
	a.e.release()
	return true
}

// end is for an attachment that the peer has given up, or whose endpoint has ended.
func (a *attachment) end() (released bool) {
	delete(a.e.served, a.number)
	a.shut()
	released = a.release()
	if !released {
		go a.e.w.awaitRelease(nil, a, nil)
	}
	return released
}

func (e *Endpoint) onDetach(number uint64) {
	if a := e.served[number]; a != nil && a.end() && a.gate.Number != 0 {
		a.gate.Free()
	}
}
