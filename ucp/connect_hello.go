package ucp

import (
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/uct"
)

// peerHello is what each side says of itself, once the handshake is over.
type peerHello struct {
	worker     wireup.ID
	signature  wireup.Signature // from Connect only
	trusts     bool             // it sees us as the same user on the same host
	socket     bool             // the dialer wants only a stream; the acceptor makes that a socket
	room       credit
	transports []string
}

// purpose is the part of an introduction that differs between a worker's connections.
type purpose struct {
	signature wireup.Signature
	socket    bool
}

func (w *Worker) hello(link *wireup.Link, p purpose) peerHello {
	i := peerHello{worker: w.id, signature: p.signature, socket: p.socket, trusts: link.Peer().SameUser, room: w.maxWindow()}
	for _, t := range w.transports.all {
		if t.Err == nil && w.admission.checkEncryption(t) == nil {
			i.transports = append(i.transports, t.Name)
		}
	}
	return i
}

func (w *Worker) maxWindow() credit {
	return credit{w.settings.UnmatchedMessages, w.settings.UnmatchedBytes}
}

func (i peerHello) encode() []byte {
	return wire.Writer{}.Fixed(i.worker[:]).Fixed(i.signature[:]).Bool(i.trusts).Bool(i.socket).
		Int(i.room.messages).Int(i.room.bytes).Strings(i.transports)
}

func (i peerHello) send(link *wireup.Link) error { return link.Send(uct.Offer{Data: i.encode()}) }

func receiveHello(link *wireup.Link) (peerHello, error) {
	offer, err := link.Receive()
	if err != nil {
		return peerHello{}, err
	}
	return parseHello(offer.Data)
}

func parseHello(data []byte) (peerHello, error) {
	in := wire.NewReader(data)
	i := peerHello{
		worker:     wireup.ID(in.Fixed(len(wireup.ID{}))),
		signature:  wireup.Signature(in.Fixed(len(wireup.Signature{}))),
		trusts:     in.Bool(),
		socket:     in.Bool(),
		room:       credit{in.Int(), in.Int()},
		transports: in.Strings(),
	}
	if i.room.messages == 0 {
		return peerHello{}, wire.ErrMalformed
	}
	return i, in.Err()
}
