//go:build cgo

package rdma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weft/weft/internal/driver/verbs"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/uct"
)

// railInfo describes one side's end of a rail to the other side.
type railInfo struct {
	messages, initiator, target uint32 // queue pair numbers
	firstPSN                    uint32
	scratchKey                  uint32
	scratchAddr                 uint64
}

// randomPSN returns a first packet sequence number. It is random so that a late packet of an earlier
// queue pair is not accepted.
func randomPSN() uint32 { return rand.Uint32() }

// Connect runs four exchanges over the link:
//
//	portOffer   each side lists its ports, and both compute the same pairs
//	open        each side has created its queue pairs, and sends their railInfo
//	connect     each side has connected its queue pairs
//	probe       each side has sent an empty packet on every rail
//
// After each of the last three, both sides drop the rails on which either side failed.
func (i *iface) Connect(ctx context.Context, link uct.Link) (_ uct.Conn, err error) {
	c, err := i.newConn()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	if c.crypto, err = newPacketCrypto(sessionOf(link)); err != nil {
		return nil, err
	}
	if err := c.choosePorts(link); err != nil {
		return nil, err
	}
	var dropped error
	for _, step := range []func(*rail) error{
		func(r *rail) error { return r.open(c) },
		(*rail).connect,
		func(r *rail) error { return r.probe(ctx) },
	} {
		cause, err := c.setupStep(link, step)
		dropped = cmp.Or(dropped, cause)
		if err != nil || len(c.rails) == 0 {
			return nil, cmp.Or(err, dropped)
		}
	}
	if dropped != nil {
		i.log.Warn("weft: an RDMA rail to a peer cannot be used", "rails_left", len(c.rails), "cause", dropped)
	}
	return c, c.start()
}

// choosePorts sets up the socket, exchanges port offers, and creates a rail for each pair of ports.
func (c *conn) choosePorts(link uct.Link) error {
	i, dialer := c.iface, link.Peer().Dialer
	ours := portOffer{rails: i.settings.Rails}
	for _, p := range i.ports {
		ours.ports = append(ours.ports, p.info())
	}
	files, err := c.socket.open(link, i.keepalive/2) // the other half is for detecting failed rails
	if err != nil {
		return err
	}
	defer sys.CloseFiles(files...)
	offer, err := link.Exchange(uct.Offer{Data: ours.encode(), Files: files})
	if err != nil {
		return err
	}
	if err := c.socket.accept(offer.Files); err != nil {
		return err
	}
	theirs, err := decodePortOffer(offer.Data)
	if err != nil {
		return err
	}
	pairs, side := pairPorts(ours, theirs), 0
	if !dialer {
		pairs, side = pairPorts(theirs, ours), 1
	}
	for _, pair := range pairs {
		p, far := i.ports[pair[side]], theirs.ports[pair[1-side]]
		c.rails = append(c.rails, &rail{port: p, peerPort: far, path: i.pathTo(p, far)})
	}
	if len(pairs) == 0 {
		return errors.New("no RDMA port of the peer's has the protocol and address family of one of ours")
	}
	return nil
}

// setupStep runs step on each rail, exchanges the results with the peer, and drops the rails that
// failed on either side. dropped is the failure of the first dropped rail.
func (c *conn) setupStep(link uct.Link, step func(*rail) error) (dropped, _ error) {
	var (
		results  wire.Writer
		failures = map[*rail]error{}
	)
	for _, r := range c.rails {
		failures[r] = step(r)
		results = results.Bool(failures[r] == nil)
		if failures[r] == nil {
			results = results.Int(int(r.messages.Number)).Int(int(r.initiator.Number)).Int(int(r.target.Number)).
				Int(int(r.firstPSN)).Int(int(r.scratch.RKey)).Uint64(uint64(c.scratchAddr()))
		}
	}
	theirs, err := link.Exchange(uct.Offer{Data: results})
	if err != nil {
		return nil, err
	}
	in := wire.NewReader(theirs.Data)
	c.rails = slices.DeleteFunc(c.rails, func(r *rail) bool {
		cause := failures[r]
		if in.Bool() {
			r.peer = railInfo{uint32(in.Int()), uint32(in.Int()), uint32(in.Int()), uint32(in.Int()), uint32(in.Int()), in.Uint64()}
		} else if cause == nil {
			cause = errors.New("it failed on the peer, whose log says why")
		}
		if cause != nil {
			dropped = cmp.Or(dropped, errors.Join(fmt.Errorf("%s: %w", r.port, cause), r.close()))
		}
		return cause != nil
	})
	return dropped, in.Err()
}

func (r *rail) connect() error {
	first := r.firstPSN ^ r.peer.firstPSN
	return cmp.Or(
		r.messages.Connect(r.path, r.peer.messages, first),
		r.initiator.Connect(r.path, r.peer.target, first),
		r.target.Connect(r.path, r.peer.initiator, first),
	)
}

// probe sends an empty packet, because two ports with compatible addresses may not be connected.
func (r *rail) probe(ctx context.Context) error {
	if err := r.messages.Post([]verbs.WorkRequest{{Op: verbs.Send, Flags: verbs.Signalled}}); err != nil {
		return err
	}
	var room [1]verbs.Completion
	for pause := 20 * time.Microsecond; ctx.Err() == nil; pause = min(2*pause, 10*time.Millisecond) {
		found, err := r.messageCQ.Poll(room[:])
		switch {
		case err != nil:
			return err
		case len(found) == 0:
			time.Sleep(pause)
		case found[0].ID&receiveIDBit != 0: // the peer's probe
			r.consumed = append(r.consumed, r.pool.receive(slot(found[0].ID)))
		case found[0].Status != verbs.Success:
			return fmt.Errorf("the peer's port does not answer: %w", r.port.device.StatusError(found[0].Status))
		default:
			return nil
		}
	}
	return context.Cause(ctx)
}
