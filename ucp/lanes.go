package ucp

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/uct"
)

// lane is one transport's connection to a peer. Both sides give a lane the same index.
type lane struct {
	name   string
	attrs  uct.Attrs
	index  uint8
	conn   uct.Conn
	domain uct.Domain // nil if the lane cannot access remote memory
	broken error      // why its domain stopped working
}

// maxLanes keeps an RTS with a header and every lane's key within uct.MinCopy.
const maxLanes = 11

// laneSet has a bit for each lane's index.
type laneSet uint16

const allLanes = ^laneSet(0)

func (l *lane) bit() laneSet {
	if l == nil {
		return 0
	}
	return 1 << l.index
}

// guarded reports whether a device, such as an RDMA NIC, checks l's keys. Such a lane needs neither
// claims nor trust, because closing a registration ends the peer's access. l may be nil.
func (l *lane) guarded() bool { return l != nil && l.attrs.Abilities.Has(uct.Guarded) }

// path holds all that protocol selection knows about the connection to one peer.
type path struct {
	local        *Worker
	distance     uct.Distance
	lanes        []*lane
	messageLane  *lane
	missing      []missingLane
	peerBytes    int     // the peer's cap on unmatched bytes
	guarded      laneSet // the lanes that are guarded
	issuesCopies bool    // if both sides use one GPU, this side issues the copies
	elected      bool    // before the election, issuesCopies is set on the acceptor

	// Zero-copy protocols on lanes that are not guarded need claims, and their puts also need pidfd.
	// noZcopy says why claims is nil, and noPut why such puts are not allowed.
	claims         *claim.Table
	pidfd          int // the peer's, or -1
	noZcopy, noPut error

	tables
}

// missingLane is a transport of this worker that is not connected to the peer.
type missingLane struct {
	*transport
	why error
}

func (p *path) addLane(t *transport, conn uct.Conn) {
	l := &lane{name: t.Name, attrs: t.Attrs, index: uint8(len(p.lanes)), conn: conn}
	l.domain, _ = conn.(uct.Domain)
	p.lanes = append(p.lanes, l)
	if t.Attrs.Abilities.Has(uct.Messages) {
		p.messageLane = l
	}
	if l.guarded() {
		p.guarded |= l.bit()
	}
}

// ruleOut says why t should not be connected to the peer. Both sides get the same
// answer for a transport that both have.
func (p *path) ruleOut(t *transport, trusted bool) error {
	switch carriesMessages := t.Attrs.Abilities.Has(uct.Messages); {
	case t.Err != nil:
		return t.Err
	case t.Attrs.Abilities == uct.LocalCopy:
		return errors.New("it reaches no peer")
	case (t.Attrs.Reach == uct.SameWorker) != (p.distance == uct.SameWorker), t.Attrs.Reach < p.distance:
		return fmt.Errorf("its reach is %s, and the peer's distance is %s", t.Attrs.Reach, p.distance)
	case carriesMessages && p.messageLane != nil:
		return fmt.Errorf("%s is faster", p.messageLane.name)
	case !carriesMessages && !trusted && !t.Attrs.Abilities.Has(uct.Guarded):
		return errUntrusted
	case len(p.lanes) == maxLanes:
		return errors.New("the endpoint has too many lanes")
	}
	return nil
}

var errUntrusted = errors.New("only the same user on the same host may reach our memory")

func (p *path) workingLanes() (set laneSet) {
	for _, l := range p.lanes {
		if l.broken == nil {
			set |= l.bit()
		}
	}
	return set
}

// laneFailed logs that an operation on l failed and falls back to a slower protocol. If the failure
// is permanent, it marks l as broken and drops the cached plans.
func (e *Endpoint) laneFailed(l *lane, err error) {
	if errors.Is(err, uct.ErrUnreachable) {
		l.broken = err
		e.path.tables = tables{}
	}
	if !errors.Is(err, os.ErrProcessDone) && !e.path.exited() { // the peer's exit is reported as ErrPeerLost instead
		e.w.warnOnce("a transport failed, so a slower protocol is used", l.name, e, err)
	}
}

// exited reports whether the peer's process is known to be gone.
func (p *path) exited() bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, 0)
	return err == nil && n > 0
}

func (p *path) closeLanes() (err error) {
	for _, l := range slices.Backward(p.lanes) {
		err = errors.Join(err, l.conn.Close())
	}
	if p.claims != nil {
		p.claims.Close()
	}
	if p.pidfd >= 0 {
		err = errors.Join(err, unix.Close(p.pidfd))
	}
	p.claims = nil
	p.pidfd = -1
	return err
}
