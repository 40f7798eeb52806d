package wireup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/weft/weft/internal/wire"
)

// The handshake, from the client's side. Over TCP, TLS comes first if it is required.
//
//	→ hello      magic, lowest and highest version, the worker sought, nonce, and
//	             whether it allows plaintext
//	← challenge  version, nonce, and whether it allows plaintext
//	→ locality   over TCP only: whether it has reached the Unix socket named after
//	             the transcript. If so, all later frames go there; see nearby.go.
//	↔ TLS        on the TCP connection, unless it needs none; see encrypt.go
//	→ offer      over a Unix socket to another user only: that socket; see binding.go
//	→ proof      an HMAC of the transcript with each of its keys
//	← proof      one with the key that fits; or a refusal, which may come at any step
//
// The transcript is the first two messages, the decision on encryption, a secret of
// the TLS session and the identity of the Unix socket, so a proof fits no other
// version, session or socket. The client proves first, so a stranger learns nothing
// from a listener. Later versions may add fields to the first two messages, and
// change anything after them.
const (
	magic = "WEFT"
	// Version is that of the wire format: wire-up, transports and protocols.
	Version   = 2
	nonceSize = 32

	// These are the sizes of the fields that every version has.
	helloSize     = len(magic) + 2 + len(ID{}) + nonceSize
	challengeSize = 1 + nonceSize
)

type versionRange struct{ lowest, highest uint8 }

func (c Credentials) speaks() versionRange {
	return cmp.Or(c.versions, versionRange{Version, Version})
}

// Dial runs the client's handshake. The link owns conn, and works until ctx ends.
func Dial(ctx context.Context, conn net.Conn, c Credentials) (*Link, error) {
	return shake(ctx, conn, true, func(l *Link) error { return l.Explain(l.prove(ctx, c)) })
}

// Accept runs the server's handshake. The link owns conn, and works until ctx ends.
// If it ends with a RefusalError as its cause, the client is told.
func Accept(ctx context.Context, conn net.Conn, c Credentials) (*Link, error) {
	return shake(ctx, conn, false, func(l *Link) error {
		err := l.challenge(ctx, c)
		if refusal, ok := errors.AsType[*RefusalError](context.Cause(ctx)); ok && err != nil {
			err = refusal
		}
		l.Refuse(err)
		return err
	})
}

func shake(ctx context.Context, conn net.Conn, dialer bool, run func(*Link) error) (*Link, error) {
	l, err := newLink(ctx, conn, dialer)
	if err == nil {
		err = run(l)
	}
	if err != nil {
		_ = l.Close()
		return nil, err
	}
	return l, nil
}

// extend adds parts to a transcript with their lengths, so that none can pose as two.
func extend(transcript wire.Writer, parts ...[]byte) []byte {
	for _, part := range parts {
		transcript = transcript.Int(len(part)).Fixed(part)
	}
	return transcript
}

func (l *Link) prove(ctx context.Context, c Credentials) error {
	if err := l.secure(c); err != nil {
		return err
	}
	ours := c.speaks()
	hello := wire.Writer(magic).Byte(ours.lowest).Byte(ours.highest).Fixed(c.Worker[:]).Fixed(randomBytes(nonceSize)).Bool(c.Plaintext)
	if err := writeFrame(l.conn, frameHello, hello); err != nil {
		return err
	}
	challenge, err := expect(l.conn, frameChallenge)
	if err != nil {
		return err
	}
	if len(challenge) < challengeSize || challenge[0] < ours.lowest || challenge[0] > ours.highest {
		return ErrNotWeft
	}
	l.version = challenge[0]
	transcript := extend(nil, hello, challenge, l.binding)
	if l.tcp != nil {
		if err := l.dialNearby(ctx, transcript, c.socketDir); err != nil {
			return err
		}
	}
	transcript, err = l.protectTCP(c, allowsPlaintext(challenge[challengeSize:]), transcript)
	if err != nil {
		return err
	}
	binding, err := l.offerSocket(ctx)
	if err != nil {
		return err
	}
	transcript = extend(transcript, binding)
	if err := writeFrame(l.conn, frameProof, c.proofs(transcript)); err != nil {
		return err
	}
	theirs, err := expect(l.conn, frameProof)
	if err != nil {
		return err
	}
	return c.judgeServer(l, theirs, transcript)
}

func (l *Link) challenge(ctx context.Context, c Credentials) error {
	if err := l.secure(c); err != nil {
		return err
	}
	hello, err := expect(l.conn, frameHello)
	if errors.Is(err, errTLSRecord) {
		return &RefusalError{ErrNoTLS, "the dialer requires TLS, and this listener does not"}
	}
	if err != nil {
		return err
	}
	if l.version, err = c.checkHello(hello); err != nil {
		return err
	}
	challenge := wire.Writer{l.version}.Fixed(randomBytes(nonceSize)).Bool(c.Plaintext)
	transcript := extend(nil, hello, challenge, l.binding)
	send := func() error { return writeFrame(l.conn, frameChallenge, challenge) }

	direct := true
	if l.tcp != nil {
		direct, err = l.acceptNearby(ctx, transcript, c.socketDir, send)
	} else {
		err = send()
	}
	if err != nil {
		return err
	}
	transcript, err = l.protectTCP(c, allowsPlaintext(hello[helloSize:]), transcript)
	if err != nil {
		return err
	}
	theirs, binding, err := l.receiveProofs()
	if err != nil {
		return err
	}
	transcript = extend(transcript, binding)
	key, err := c.judgeClient(l.certified || l.peer.SameUser && direct, theirs, transcript)
	if err != nil {
		return err
	}
	return writeFrame(l.conn, frameProof, proof(key, "server", transcript))
}

// allowsPlaintext reads the field that follows the nonce of a hello or a challenge.
func allowsPlaintext(rest []byte) bool { return len(rest) > 0 && rest[0] == 1 }

func (c Credentials) checkHello(hello []byte) (version uint8, err error) {
	r, ours := wire.NewReader(hello), c.speaks()
	theirMagic, lowest, highest, sought := r.Fixed(len(magic)), r.Byte(), r.Byte(), ID(r.Fixed(len(ID{})))
	r.Fixed(nonceSize)
	switch {
	case r.Err() != nil || string(theirMagic) != magic || lowest > highest:
		return 0, ErrNotWeft
	case lowest > ours.highest || highest < ours.lowest:
		return 0, &RefusalError{ErrIncompatible, fmt.Sprintf("the listener speaks wire versions %d to %d and the dialer %d to %d: upgrade the older one",
			ours.lowest, ours.highest, lowest, highest)}
	case sought != c.Worker:
		return 0, &RefusalError{ErrStale, "another worker or listener has this address now"}
	}
	return min(highest, ours.highest), nil
}
