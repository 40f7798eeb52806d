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

// railInfo is what one side tells the other of its end of a rail.
type railInfo struct {
	messages, initiator, target uint32 // queue pair numbers
	firstPacket                 uint32
	scratchKey                  uint32
	scratchAddr                 uint64
}

// randomPacketNumber keeps a late packet of an earlier queue pair from fitting in.
func randomPacketNumber() uint32 { return rand.Uint32() }

// Connect pairs the ports, and takes the rails through three steps. After each, the
// sides compare notes and drop the rails on which either has failed.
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
	if c.sealer, err = newSealer(sessionOf(link)); err != nil {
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
		why, err := c.sift(link, step)
		dropped = cmp.Or(dropped, why)
		if err != nil || len(c.rails) == 0 {
			return nil, cmp.Or(err, dropped)
		}
	}
	if dropped != nil {
		i.log.Warn("weft: an RDMA rail to a peer cannot be used", "rails_left", len(c.rails), "cause", dropped)
	}
	return c, c.start()
}

// choosePorts also gets the socket.
func (c *conn) choosePorts(link uct.Link) error {
	i, dialer := c.iface, link.Peer().Dialer
	ours := portOffer{rails: i.settings.Rails}
	for _, p := range i.ports {
		ours.ports = append(ours.ports, p.info())
	}
	files, err := c.socket.open(link, i.keepalive/2) // the rest is for the rails to tell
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
		c.rails = append(c.rails, &rail{port: p, far: far, path: i.pathTo(p, far)})
	}
	if len(pairs) == 0 {
		return errors.New("no RDMA port of the peer's has the protocol and address family of one of ours")
	}
	return nil
}

// sift runs step on each rail, and returns why the first that was dropped failed.
func (c *conn) sift(link uct.Link, step func(*rail) error) (dropped, _ error) {
	var (
		notes    wire.Writer
		failures = map[*rail]error{}
	)
	for _, r := range c.rails {
		failures[r] = step(r)
		notes = notes.Bool(failures[r] == nil)
		if failures[r] == nil {
			notes = notes.Int(int(r.messages.Number)).Int(int(r.initiator.Number)).Int(int(r.target.Number)).
				Int(int(r.firstPacket)).Int(int(r.scratch.RKey)).Uint64(uint64(c.scratchAddr()))
		}
	}
	theirs, err := link.Exchange(uct.Offer{Data: notes})
	if err != nil {
		return nil, err
	}
	in := wire.NewReader(theirs.Data)
	c.rails = slices.DeleteFunc(c.rails, func(r *rail) bool {
		why := failures[r]
		if in.Bool() {
			r.peer = railInfo{uint32(in.Int()), uint32(in.Int()), uint32(in.Int()), uint32(in.Int()), uint32(in.Int()), in.Uint64()}
		} else if why == nil {
			why = errors.New("it failed on the peer, whose log says why")
		}
		if why != nil {
			dropped = cmp.Or(dropped, errors.Join(fmt.Errorf("%s: %w", r.port, why), r.close()))
		}
		return why != nil
	})
	return dropped, in.Err()
}

func (r *rail) connect() error {
	first := r.firstPacket ^ r.peer.firstPacket
	return cmp.Or(
		r.messages.Connect(r.path, r.peer.messages, first),
		r.initiator.Connect(r.path, r.peer.target, first),
		r.target.Connect(r.path, r.peer.initiator, first),
	)
}

// probe sends an empty packet, since ports that look alike may not be cabled together.
func (r *rail) probe(ctx context.Context) error {
	if err := r.messages.Post([]verbs.Work{{Op: verbs.Send, Flags: verbs.Signalled}}); err != nil {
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
		case found[0].ID&slotMark != 0: // the peer's probe
			r.spent = append(r.spent, r.pool.receive(slot(found[0].ID)))
		case found[0].Status != verbs.Success:
			return fmt.Errorf("the peer's port does not answer: %w", r.port.device.Explain(found[0].Status))
		default:
			return nil
		}
	}
	return context.Cause(ctx)
}
