package wireup

import (
	"context"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/uct"
)

// Anybody on a host can take the name of a Unix socket, and pass a handshake on to the
// real listener. So a proof that goes over such a socket is bound to it.
//
// Process and user ids cannot name its two ends, since each namespace has its own. The
// client hands over the socket itself: the server asks the kernel whom that is
// connected to, and the proof covers which socket it is. A relay can pass on the
// client's socket, which leads to the relay, or give its own, which no proof fits.

// toOwnUser binds a proof that a client gives only to its own user, whom it trusts.
const toOwnUser = "a Unix socket to the same user"

var errRelayed = &RefusalError{ErrUnauthorized, "another process has taken the listener's Unix socket, and is passing the handshake on"}

// offerSocket is the client's side. It returns what its proofs must cover.
func (l *Link) offerSocket(ctx context.Context) (binding []byte, _ error) {
	local, isLocal := l.conn.(*net.UnixConn)
	switch {
	case !isLocal:
		return nil, nil
	case l.peer.SameUser:
		return []byte(toOwnUser), nil
	}
	fd, err := sys.DupConn(local)
	if err != nil {
		return nil, err
	}
	socket := os.NewFile(uintptr(fd), "handshake")
	defer sys.CloseFiles(socket)
	// Whoever has the socket can make it blocking, and then no deadline ends a call.
	l.watch(ctx, func() { _, _ = local.CloseRead(), local.CloseWrite() })
	if binding, err = socketIdentity(fd); err != nil {
		return nil, err
	}
	return binding, writeFrame(local, frameOffer, nil, socket)
}

// receiveProofs is the server's side. It also returns what the proofs must cover.
func (l *Link) receiveProofs() (proofs, binding []byte, _ error) {
	_, isLocal := l.conn.(*net.UnixConn)
	f, err := readFrame(l.conn)
	switch {
	case errors.Is(err, errTLSRecord):
		return nil, nil, errIntercepted
	case err != nil:
		return nil, nil, err
	case f.kind == frameProof && isLocal:
		return f.Data, []byte(toOwnUser), nil
	case f.kind == frameProof:
		return f.Data, nil, nil
	}
	if binding, err = checkSocket(f.Offer); err != nil {
		return nil, nil, err
	}
	proofs, err = expect(l.conn, frameProof)
	return proofs, binding, err
}

// checkSocket closes the offer's socket, and returns its identity if it leads to us.
func checkSocket(o uct.Offer) ([]byte, error) {
	defer sys.CloseFiles(o.Files...)
	if len(o.Files) != 1 {
		return nil, ErrNotWeft
	}
	fd := int(o.Files[0].Fd())
	listener, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil || !isThisProcess(listener) {
		return nil, errRelayed
	}
	return socketIdentity(fd)
}

// socketIdentity is the same in every process that has the socket.
func socketIdentity(fd int) ([]byte, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return nil, os.NewSyscallError("fstat", err)
	}
	cookie, _ := unix.GetsockoptUint64(fd, unix.SOL_SOCKET, unix.SO_COOKIE) // inode numbers wrap; some sandboxes lack this
	return wire.Writer{}.Uint64(stat.Ino).Uint64(cookie), nil
}
