package wireup

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/weft/weft/internal/wire"
)

// The handshake, from the client's side. Over TCP, TLS comes first if it is required.
//
//	→ hello      magic, version, the wanted worker, nonce, and whether the client
//	             allows plaintext
//	← challenge  version, nonce, whether the server has reached the client's Unix socket,
//	             and whether it allows plaintext
//	↔ locality   on that socket, which then carries all later frames; see locality.go
//	↔ TLS        on the TCP connection, unless it needs none; see encrypt.go
//	→ offer      over a Unix socket to another user only: that socket; see binding.go
//	→ proof      whether the client needs the server's proof, and an HMAC of the transcript
//	             with each of the client's keys
//	← proof      if it is needed: an HMAC with the key that matched
//
// The server may send a refusal at any step. A client needs no proof from a Listener that the kernel
// shows to be its own user. It then goes on at once, and finds a refusal with its next Receive.
//
// The transcript is the first two messages, the decision on encryption, a secret of the TLS session
// and the identity of the Unix socket, so a proof is valid for no other session or socket. The client
// proves first, so an unauthorized client gets no proof from a listener.
const (
	magic = "WEFT"
	// Version is the version of the wire format: wire-up, transports and protocols. Two processes
	// connect only if their versions are equal.
	Version   = 6
	nonceSize = 32

	// A hello starts with magic and two copies of the version. Keep these six bytes in
	// every version, so that a listener of any build can say why it refuses.
	helloPrefixSize = len(magic) + 2
	helloSize       = helloPrefixSize + len(ID{}) + nonceSize + 1
	challengeSize   = reachedOffset + 2
	reachedOffset   = 1 + nonceSize
)

// Dial runs the client's handshake. The link owns conn, and works until ctx ends.
func Dial(ctx context.Context, conn net.Conn, c Credentials) (*Link, error) {
	return runHandshake(ctx, conn, true, c.spin, func(l *Link) error { return l.Explain(l.clientHandshake(ctx, c)) })
}

// Accept runs the server's handshake. The link owns conn, and works until ctx ends. If the cause of
// ctx is a RefusalError, the client receives that refusal.
func Accept(ctx context.Context, conn net.Conn, c Credentials) (*Link, error) {
	return runHandshake(ctx, conn, false, c.spin, func(l *Link) error {
		err := l.serverHandshake(ctx, c)
		if refusal, ok := errors.AsType[*RefusalError](context.Cause(ctx)); ok && err != nil {
			err = refusal
		}
		l.Refuse(err)
		return err
	})
}

func runHandshake(ctx context.Context, conn net.Conn, dialer bool, spin spinTime, run func(*Link) error) (*Link, error) {
	l, err := newLink(ctx, conn, dialer, spin)
	if err == nil {
		err = run(l)
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// extend appends parts to a transcript, each with its length, so that the boundaries between parts
// cannot be moved.
func extend(transcript wire.Writer, parts ...[]byte) []byte {
	for _, part := range parts {
		transcript = transcript.Int(len(part)).Fixed(part)
	}
	return transcript
}

func (l *Link) clientHandshake(ctx context.Context, c Credentials) error {
	if err := l.startRequiredTLS(c); err != nil {
		return err
	}
	hello := wire.Writer(magic).Byte(Version).Byte(Version).Fixed(c.Worker[:]).Fixed(randomBytes(nonceSize)).Bool(c.Plaintext)
	sockets, err := listenLocal(l.localAddresses(hello, c.socketDir))
	defer sockets.close()
	if err != nil {
		return err
	}
	if err := writeFrame(l.conn, frameHello, hello); err != nil {
		return err
	}
	l.pollTCP()
	challenge, err := expect(l.conn, frameChallenge)
	if err != nil {
		return err
	}
	if len(challenge) != challengeSize || challenge[0] != Version {
		return ErrNotWeft
	}
	transcript := extend(nil, hello, challenge, l.binding)
	if err := l.acceptLocal(ctx, sockets, challenge[reachedOffset], transcript); err != nil {
		return err
	}
	transcript, err = l.protectTCP(c, allowsPlaintext(challenge), transcript)
	if err != nil {
		return err
	}
	binding, err := l.offerSocket()
	if err != nil {
		return err
	}
	transcript = extend(transcript, binding)
	needsProof := !l.peer.SameUser || c.Worker != ID{}
	err = writeFrame(l.conn, frameProof, wire.Writer{}.Bool(needsProof).Fixed(c.proofs(transcript)))
	if err != nil || !needsProof {
		return err
	}
	theirs, err := expect(l.conn, frameProof)
	if err != nil {
		return err
	}
	return c.verifyServer(l, theirs, transcript)
}

func (l *Link) serverHandshake(ctx context.Context, c Credentials) error {
	if err := l.startRequiredTLS(c); err != nil {
		return err
	}
	l.pollTCP()
	hello, err := expect(l.conn, frameHello)
	if errors.Is(err, errTLSRecord) {
		return &RefusalError{ErrNoTLS, "the dialer requires TLS, and this listener does not"}
	}
	if err != nil {
		return err
	}
	if err := c.checkHello(hello); err != nil {
		return err
	}
	transcript, direct, err := l.sendChallenge(ctx, c, hello)
	if err != nil {
		return err
	}
	transcript, err = l.protectTCP(c, allowsPlaintext(hello), transcript)
	if err != nil {
		return err
	}
	theirs, binding, err := l.receiveProofs()
	if err != nil {
		return err
	}
	if len(theirs) == 0 {
		return ErrNotWeft
	}
	needsProof, proofs := theirs[0] != 0, theirs[1:]
	transcript = extend(transcript, binding)
	key, err := c.verifyClient(l.certified || l.peer.SameUser && direct, proofs, transcript)
	if err != nil || !needsProof {
		return err
	}
	return writeFrame(l.conn, frameProof, proof(key, "server", transcript))
}

// sendChallenge answers a hello, and returns the transcript. direct is false if the peer on the link's
// Unix socket may not be the one that has connected; see receiveLocality.
func (l *Link) sendChallenge(ctx context.Context, c Credentials, hello []byte) (transcript []byte, direct bool, _ error) {
	first := l.conn
	reached, err := l.dialLocal(ctx, l.localAddresses(hello, c.socketDir))
	if err != nil {
		return nil, false, err
	}
	challenge := wire.Writer{Version}.Fixed(randomBytes(nonceSize)).Byte(reached).Bool(c.Plaintext)
	transcript = extend(nil, hello, challenge, l.binding)
	if reached == 0 {
		return transcript, l.tcp == nil, writeFrame(first, frameChallenge, challenge)
	}
	if err := l.sendLocality(transcript); err != nil {
		return nil, false, err
	}
	if err := writeFrame(first, frameChallenge, challenge); err != nil {
		return nil, false, err
	}
	direct, err = l.receiveLocality(transcript, reached)
	return transcript, direct, err
}

// allowsPlaintext reads the last field of a hello or a challenge.
func allowsPlaintext(message []byte) bool { return message[len(message)-1] == 1 }

func (c Credentials) checkHello(hello []byte) error {
	r := wire.NewReader(hello)
	theirMagic, version, versionCopy := r.Fixed(len(magic)), r.Byte(), r.Byte()
	switch {
	case r.Err() != nil || string(theirMagic) != magic || version != versionCopy:
		return ErrNotWeft
	case version != Version:
		return &RefusalError{ErrIncompatible, fmt.Sprintf(
			"the builds of Weft differ: the listener has wire version %d and the dialer %d; run the same release on both sides", Version, version)}
	case len(hello) != helloSize:
		return ErrNotWeft
	case ID(hello[helloPrefixSize:]) != c.Worker:
		return &RefusalError{ErrStale, "another worker or listener has this address now"}
	}
	return nil
}
