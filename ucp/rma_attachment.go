package ucp

import (
	"fmt"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/ucp/internal/frame"
	"github.com/weft/weft/uct"
)

// rmaStatus is a target's word on an access. Its numbers are on the wire.
type rmaStatus uint8

const (
	statusOK rmaStatus = iota
	statusClosed
	statusDenied
	statusFailed
	statusFault // the only one that leaves the attachment usable
)

var errRegionClosed = fmt.Errorf("region %w, or its key is not this peer's", ErrClosed)

// rmaStatusOf judges a copy to or from a region.
func rmaStatusOf(err error) rmaStatus {
	switch {
	case err == nil:
		return statusOK
	case isFault(err):
		return statusFault
	}
	return statusFailed
}

func (v rmaStatus) err() error {
	switch v {
	case statusOK:
		return nil
	case statusClosed:
		return errRegionClosed
	case statusDenied:
		return fmt.Errorf("%w by the peer", ErrAccess)
	case statusFault:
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
	// stickyStatus is the first one of an access that wanted no answer. It is sticky,
	// so that no later answer or notification vouches for that access.
	stickyStatus   rmaStatus
	writeFaults    uint64 // see rma_faults.go
	pendingReplies int    // its answers in the endpoint's queue

	gate          claim.Gate // for a peer that accesses the memory itself
	registrations registrations
}

// attach makes an attachment for the peer, and appends what it is told of it:
//
//	length, rights, class, address modulo 8, gate, then (lane, key) to the end
func (e *Endpoint) attach(number uint64, secret []byte, out wire.Writer) (wire.Writer, rmaStatus) {
	in := wire.NewReader(secret)
	region := e.w.regions[keyWith(in.Fixed(keySize))]
	switch {
	case region == nil || in.Err() != nil:
		return nil, statusClosed
	case region.grantee != nil && region.grantee != e:
		return nil, statusDenied
	case len(e.target.attachments) == maxAttachments || e.target.attachments[number] != nil:
		return nil, statusFailed
	}
	a := &attachment{e: e, number: number, region: region}
	e.target.attachments[number], region.attachments[a] = a, struct{}{}
	e.life.refs++

	b, class := region.buffer, region.buffer.Class()
	if b.Len() > 0 {
		a.openLanes(class)
	}
	out = appendClass(out.Int(b.Len()).Byte(uint8(region.access)), class).Byte(uint8(b.Pointer() % 8))
	return a.registrations.appendKeys(out.Uint64(uint64(a.gate.Number))), statusOK
}

func (a *attachment) openLanes(class ucm.Class) {
	e := a.e
	for l := range e.path.reaching(uct.Get|uct.Put|uct.Map, class) {
		if l.guarded() || a.openGate() {
			a.registrations.add(e, l, a.region.buffer, a.region.access)
		}
	}
}

// openGate reports whether the attachment has a gate.
func (a *attachment) openGate() (ok bool) {
	e := a.e
	if a.gate.Number != 0 || e.path.noPut != nil {
		return a.gate.Number != 0
	}
	a.gate, ok = e.path.claims.OpenGate()
	if !ok {
		e.w.warnOnce("a slower protocol is used", "gates", e, errOutOfClaims)
	}
	return ok
}

// status says whether accesses land. It accepts nil, for an unknown attachment.
func (a *attachment) status() rmaStatus {
	if a == nil {
		return statusClosed
	}
	return a.stickyStatus
}

// checkedRange returns the memory of an access, if the peer has the right to it.
func (a *attachment) checkedRange(right Access, off uint64, n int) (ucm.Buffer, rmaStatus) {
	if v := a.status(); v != statusOK {
		return ucm.Buffer{}, v
	}
	b := a.region.buffer
	if a.region.access&right == 0 || off > wire.MaxInt || uct.CheckRange(int(off), n, b.Len()) != nil {
		return ucm.Buffer{}, statusDenied
	}
	return b.Sub(int(off), n), statusOK
}

// checkedExtents is reach for a list of offsets and lengths, which it joins.
func (a *attachment) checkedExtents(right Access, list []byte) (ucm.Buffer, rmaStatus) {
	if len(list) > uct.MinCopy || len(list)%extentSize != 0 {
		return ucm.Buffer{}, statusDenied
	}
	if v := a.status(); v != statusOK {
		return ucm.Buffer{}, v
	}
	parts := a.e.initiator.parts[:0]
	defer func() { clear(parts) }()
	for in := wire.NewReader(list); in.More(); {
		part, v := a.checkedRange(right, in.Uint64(), in.Int())
		if v != statusOK || in.Err() != nil {
			return ucm.Buffer{}, statusDenied
		}
		parts = append(parts, part)
	}
	a.e.initiator.parts = parts
	return ucm.Vector(parts...), statusOK
}

// recordWriteStatus records what came of an access that wanted no answer.
func (a *attachment) recordWriteStatus(v rmaStatus) {
	switch {
	case a.status() != statusOK:
	case v == statusFault:
		a.writeFaults++
	default:
		a.stickyStatus = v
	}
}

// stopAccess stops every access that has not begun.
func (a *attachment) stopAccess() {
	a.stickyStatus = statusClosed
	if a.e.target.listedFor == a {
		a.e.target.listed, a.e.target.listedFor = ucm.Buffer{}, nil
	}
	if a.region != nil && a.gate.Number != 0 {
		a.gate.Shut()
	}
	if lender := a.e.tx.zcopySender; lender != nil && lender.op == opRMAReply && lender.access.attachment == a {
		a.e.detachZcopy(lender)
	}
}

// revoke is shut on our initiative. The gate stays the peer's until it detaches.
func (a *attachment) revoke() {
	a.stopAccess()
	a.e.sendControl(uct.Header{Kind: frame.Revoked, Key: a.number}, nil)
}

// release lets go of the region of a shut attachment.
func (a *attachment) release() bool {
	if a.region == nil {
		return true
	}
	if a.gate.Number != 0 && !a.gate.Empty() && !a.e.path.exited() {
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
	delete(a.e.target.attachments, a.number)
	a.stopAccess()
	released = a.release()
	if !released {
		go a.e.w.awaitRelease(nil, a, nil)
	}
	return released
}

func (t *target) onDetach(number uint64) {
	if a := t.attachments[number]; a != nil && a.end() && a.gate.Number != 0 {
		a.gate.Free()
	}
}
