package wireup

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net"
	"net/netip"
	"os"

	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/uct"
)

// Reaching the Unix socket shows that the peer is on this host, but not that the TCP
// connection stays here: it may pass through a forwarded port, or between two network
// namespaces through a switch. It counts as loopback only if the socket is the abstract
// one, which shows one namespace, and both sides see the same two local addresses and
// ports. A namespace has only one such connection, so nobody is between them.

// abstractPlace is the number of the abstract socket among a name's places.
const abstractPlace = 1

// dialNearby moves the link to a Unix socket if the server is on this host. It tells
// the server which of the socket's places it has reached, from 1, or 0 for none.
func (l *Link) dialNearby(ctx context.Context, transcript []byte, dir socketDir) error {
	stream, reached := l.conn, 0
	for i, place := range dir.places(nearbyName(transcript)) {
		local, err := new(net.Dialer).DialContext(ctx, "unix", place)
		if OutOfDescriptors(err) || gaveUp(err) { // These say nothing of where the server is.
			return err
		}
		if err != nil {
			continue
		}
		var peer uct.Peer
		if l.session != nil && (identify(local.(*net.UnixConn), &peer) != nil || !peer.SameUser) {
			_ = local.Close() // another user stays within TLS
			continue
		}
		if err := l.use(ctx, local); err != nil {
			return err
		}
		pass := wire.Writer(proof(transcript, "pass", nil)).Fixed([]byte(l.route()))
		if err := writeFrame(local, frameLocality, pass); err != nil {
			return err
		}
		reached = i + 1
		break
	}
	if err := writeFrame(stream, frameLocality, []byte{byte(reached)}); err != nil || reached == 0 {
		return err
	}
	direct, err := expect(l.conn, frameLocality)
	l.loopback = bytes.Equal(direct, []byte{1}) && reached == abstractPlace && l.hasLocalRoute()
	return err
}

// gaveUp reports whether a dial failed because its context had ended.
func gaveUp(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}

// acceptNearby is the server's side of dialNearby. direct says that the process
// on the Unix socket holds the very TCP connection that we do, so that its user
// vouches for that: a stranger could be relaying our challenge to a local client.
func (l *Link) acceptNearby(ctx context.Context, transcript []byte, dir socketDir, sendChallenge func() error) (direct bool, err error) {
	places := dir.places(nearbyName(transcript))
	listeners, failures := make([]net.Listener, len(places)), make([]error, len(places))
	for i, place := range places {
		listeners[i], failures[i] = listenAt(ctx, place)
		if failures[i] == nil {
			defer context.AfterFunc(ctx, func() { _ = listeners[i].Close() })()
			defer func() { _ = listeners[i].Close() }()
		} else if OutOfDescriptors(failures[i]) { // or a neighbor would be taken for another host
			return false, failures[i]
		}
	}
	if err := sendChallenge(); err != nil {
		return false, err
	}
	reached, err := expect(l.conn, frameLocality)
	switch {
	case err != nil:
		return false, err
	case len(reached) == 0 || int(reached[0]) > len(places):
		return false, ErrNotWeft
	case reached[0] == 0:
		return false, nil
	case failures[reached[0]-1] != nil:
		return false, failures[reached[0]-1]
	}
	local, err := listeners[reached[0]-1].Accept()
	if err != nil {
		return false, err
	}
	if err := l.use(ctx, local); err != nil {
		return false, err
	}
	pass, err := expect(local, frameLocality)
	if err != nil {
		return false, err
	}
	if len(pass) < sha256.Size || !hmac.Equal(pass[:sha256.Size], proof(transcript, "pass", nil)) || l.session != nil && !l.peer.SameUser {
		return false, errors.New("another process took the handshake's Unix socket")
	}
	direct = string(pass[sha256.Size:]) == l.route()
	l.loopback = direct && reached[0] == abstractPlace && l.hasLocalRoute()
	return direct, writeFrame(local, frameLocality, wire.Writer{}.Bool(direct))
}

// nearbyName can be listed by anyone on the host, so it does not give away the pass.
func nearbyName(transcript []byte) string {
	return "@weft-wireup-" + hex.EncodeToString(proof(transcript, "name", nil)[:16])
}

// route names the TCP connection as this side sees it, with the client's end first.
func (l *Link) route() string {
	client, server := l.ends()
	return client.String() + ">" + server.String()
}

// hasLocalRoute reports whether the addresses are those that the kernel gives to a
// connection over the loopback interface.
func (l *Link) hasLocalRoute() bool {
	client, server := l.ends()
	return client.Addr() == server.Addr() || client.Addr().IsLoopback() && server.Addr().IsLoopback()
}

func (l *Link) ends() (client, server netip.AddrPort) {
	plain := func(addr *net.TCPAddr) netip.AddrPort {
		ap := addr.AddrPort()
		return netip.AddrPortFrom(ap.Addr().Unmap().WithZone(""), ap.Port())
	}
	addrs := l.Addrs()
	if l.peer.Dialer {
		return plain(addrs.Local), plain(addrs.Remote)
	}
	return plain(addrs.Remote), plain(addrs.Local)
}
