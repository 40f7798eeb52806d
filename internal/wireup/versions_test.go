package wireup

import (
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/wire"
)

var withToken = Credentials{Keys: [][]byte{[]byte("token")}}

func helloOf(version uint8) []byte {
	return wire.Writer(magic).Byte(version).Byte(version).Fixed(make([]byte, len(ID{})+nonceSize)).Bool(false)
}

func TestAnotherWireVersionIsRefused(t *testing.T) {
	require.NoError(t, withToken.checkHello(helloOf(Version)))
	require.ErrorIs(t, withToken.checkHello(helloOf(Version)[:helloSize-1]), ErrNotWeft)

	withTLS := withToken
	withTLS.TLS, _ = LoadTLS(settings.AccessValues{})
	for _, c := range []Credentials{withToken, withTLS} {
		// The hello of another version may have any length.
		for _, hello := range [][]byte{helloOf(Version - 1)[:helloPrefixSize], append(helloOf(Version+1), "more"...)} {
			d := dialRaw(t, "tcp", listenWith(t, c))
			if c.TLS != nil {
				d, _ = d.startTLS()
			}
			require.NoError(t, writeFrame(d.Conn, frameHello, hello))
			_, err := readFrame(d.Conn)
			require.ErrorIs(t, err, ErrIncompatible)
			require.ErrorContains(t, err, "the builds of Weft differ")
		}
	}
}

// helloChanger flips a bit of the nonce in the hello that is written to it.
type helloChanger struct{ net.Conn }

func (d helloChanger) Write(p []byte) (int, error) {
	if frameKind(p[0]) == frameHello {
		p[frameHeader+helloPrefixSize+len(ID{})] ^= 1
	}
	return d.Conn.Write(p)
}

func TestAHelloThatWasChangedOnTheWayFailsTheProof(t *testing.T) {
	near, far := net.Pipe()
	go func() { _, _ = Accept(testContext(t), far, withToken); far.Close() }()
	defer near.Close()
	_, err := Dial(testContext(t), helloChanger{near}, withToken)
	require.ErrorIs(t, err, ErrUnauthorized)
}

func TestAMiddlemanWithItsOwnTLSCannotPassOnAProof(t *testing.T) {
	c := withToken
	c.TLS, _ = LoadTLS(settings.AccessValues{}) // which checks no certificate
	server := listenWith(t, c)
	middle := serveOnce(t, func(conn net.Conn) {
		out, err := (&tls.Dialer{Config: adaptConfig(c.TLS)}).DialContext(t.Context(), "tcp", server)
		if err != nil {
			return
		}
		defer out.Close()
		in := tls.Server(conn, adaptConfig(c.TLS))
		go func() { _, _ = io.Copy(out, in) }()
		_, _ = io.Copy(in, out)
	})
	err := reach(t, c, middle)
	require.ErrorIs(t, err, ErrUnauthorized)
	require.ErrorContains(t, err, "token is wrong")
}

// Programs store addresses as text, so this format must keep parsing.
func TestGoldenAddress(t *testing.T) {
	a, err := ParseAddress("weft1-AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8AAAAAAAAAAAEDc2htAgbAAAIBBwASIAENuAAAAAAAAAAAAAAAAQcAAQZnYXRlOjgJSoqq")
	require.NoError(t, err)
	require.Equal(t, []string{"@weft-79f6a44105c069a6f66b00304b1774b1", "gate:8", "192.0.2.1:7", "[2001:db8::1]:7"}, a.Candidates(true, true))
	require.Equal(t, []string{"shm"}, a.Local)
}
