package wireup

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/uct"
)

// These tests act as a dialer of the current wire version, without using this package's encoding. To
// change any of these bytes, raise Version.

const (
	goldenKey   = "token"
	goldenHello = "WEFT\x06\x06" + "sixteen-byte ID." + "a nonce that has thirty-two byte" + "\x01"
)

var goldenCredentials = Credentials{Worker: ID([]byte(goldenHello[6:22])), Keys: [][]byte{[]byte(goldenKey)}}

func goldenMAC(key, purpose, data string) string {
	mac := hmac.New(sha256.New, []byte(key))
	fmt.Fprintf(mac, "WEFT%c%s%s", len(purpose), purpose, data)
	return string(mac.Sum(nil))
}

func goldenTranscript(parts ...string) string {
	var transcript []byte
	for _, part := range parts {
		transcript = append(binary.LittleEndian.AppendUint64(transcript, uint64(len(part))), part...)
	}
	return string(transcript)
}

// rawDialer is a dialer that writes and reads frames byte by byte.
type rawDialer struct {
	t *testing.T
	net.Conn
}

func dialRaw(t *testing.T, network, address string) rawDialer {
	conn, err := net.Dial(network, address)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return rawDialer{t, conn}
}

func (d rawDialer) sendFrame(kind byte, data string) {
	_, err := d.Write(append([]byte{kind, 0, byte(len(data)), byte(len(data) >> 8)}, data...))
	require.NoError(d.t, err)
}

func (d rawDialer) expectFrame(kind byte) string {
	d.t.Helper()
	header := make([]byte, 4)
	_, err := io.ReadFull(d, header)
	require.NoError(d.t, err)
	data := make([]byte, binary.LittleEndian.Uint16(header[2:]))
	_, err = io.ReadFull(d, data)
	require.NoError(d.t, err)
	require.Equal(d.t, []byte{kind, 0}, header[:2], "%q", data)
	return string(data)
}

func (d rawDialer) exchangeHello(sessionSecret string) (transcript string) {
	d.sendFrame(0xf0, goldenHello)
	challenge := d.expectFrame(0xf1)
	require.Len(d.t, challenge, 1+32+1+1)
	require.EqualValues(d.t, 6, challenge[0], "the version")
	return goldenTranscript(goldenHello, challenge, sessionSecret)
}

func (d rawDialer) prove(transcript, socket string) {
	transcript += goldenTranscript(socket)
	d.sendFrame(0xf3, "\x01"+goldenMAC("another token", "client", transcript)+goldenMAC(goldenKey, "client", transcript))
	require.Equal(d.t, goldenMAC(goldenKey, "server", transcript), d.expectFrame(0xf3))
}

// startTLS returns the dialer within TLS, and the session's secret.
func (d rawDialer) startTLS() (rawDialer, string) {
	session := tls.Client(d.Conn, &tls.Config{InsecureSkipVerify: true})
	require.NoError(d.t, session.Handshake())
	state := session.ConnectionState()
	secret, err := state.ExportKeyingMaterial("EXPORTER-weft-wireup", nil, 32)
	require.NoError(d.t, err)
	return rawDialer{d.t, session}, string(secret)
}

// proveAsRemote runs the whole handshake as if from another host, and returns the dialer within TLS.
func (d rawDialer) proveAsRemote() rawDialer {
	transcript := d.exchangeHello("")
	d, secret := d.startTLS()
	d.prove(transcript+goldenTranscript("encrypted", secret), "")
	return d
}

func TestAGoldenDialerDialsFromAnotherHost(t *testing.T) {
	dialRaw(t, "tcp", listenWith(t, goldenCredentials)).proveAsRemote()
}

func TestAGoldenDialerDialsInPlaintext(t *testing.T) {
	c := goldenCredentials
	c.Plaintext = true
	d := dialRaw(t, "tcp", listenWith(t, c))
	transcript := d.exchangeHello("")
	d.prove(transcript+goldenTranscript("plaintext"), "")
}

func TestAGoldenDialerDialsWithTLS(t *testing.T) {
	c := goldenCredentials
	c.TLS, _ = LoadTLS(settings.AccessValues{})
	d, secret := dialRaw(t, "tcp", listenWith(t, c)).startTLS()
	transcript := d.exchangeHello(secret)
	d.prove(transcript, "")
}

// moveToUnixSocket continues the handshake over its Unix socket.
func moveToUnixSocket(t *testing.T) (local rawDialer, transcript string) {
	hello := goldenHello[:22] + string(randomBytes(32)) + "\x01" // so that the socket's name is this test's alone
	listener, err := net.Listen("unix", fmt.Sprintf("@weft-wireup-%x", goldenMAC(goldenTranscript(hello, ""), "name", "")[:16]))
	require.NoError(t, err)
	defer listener.Close()
	d := dialRaw(t, "tcp", listenWith(t, goldenCredentials))
	d.sendFrame(0xf0, hello)
	challenge := d.expectFrame(0xf1)
	require.EqualValues(t, 1, challenge[1+32], "the address that was reached")
	transcript = goldenTranscript(hello, challenge, "")

	conn, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	local = rawDialer{t, conn}
	route := fmt.Sprintf("%s>%s", d.LocalAddr(), d.RemoteAddr())
	require.Equal(t, goldenMAC(transcript, "locality", "\x00")+route, local.expectFrame(0xf2))
	local.sendFrame(0xf2, goldenMAC(transcript, "locality", "\x01")+route)
	return local, transcript + goldenTranscript("loopback", route)
}

func TestAGoldenDialerDialsAsTheSameUser(t *testing.T) {
	local, transcript := moveToUnixSocket(t)
	local.prove(transcript, "a Unix socket to the same user")
}

func TestAGoldenDialerDialsAsAnotherUser(t *testing.T) {
	local, transcript := moveToUnixSocket(t)
	conn := local.Conn.(*net.UnixConn)
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	var socket int
	require.NoError(t, raw.Control(func(fd uintptr) { socket = int(fd) }))
	_, _, err = conn.WriteMsgUnix([]byte{0xf4, 1, 0, 0}, unix.UnixRights(socket), nil)
	require.NoError(t, err)

	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(socket, &stat))
	cookie, _ := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_COOKIE)
	local.prove(transcript, string(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, stat.Ino), cookie)))
}

// offerer is a transport that exchanges one offer, and fails with the peer's offer as its error.
type offerer struct{ uct.Iface }

func (offerer) Connect(_ context.Context, link uct.Link) (uct.Conn, error) {
	theirs, err := link.Exchange(uct.Offer{Data: []byte("ours")})
	return nil, errors.Join(err, errors.New(string(theirs.Data)))
}

func TestAGoldenDialerConnectsATransport(t *testing.T) {
	ctx := testContext(t)
	d := dialRaw(t, "tcp", serveOnce(t, func(conn net.Conn) {
		if link, err := Accept(ctx, conn, goldenCredentials); assert.NoError(t, err) {
			_, _ = link.Connect(ctx, offerer{})
			link.Refuse(&RefusalError{ErrBusy, "why"})
			link.Close()
		}
	})).proveAsRemote()

	d.sendFrame(0xf4, "theirs")
	require.Equal(t, "ours", d.expectFrame(0xf4))
	d.sendFrame(0xf5, "")
	require.Equal(t, "theirs", d.expectFrame(0xf5))
	require.Equal(t, "\x06why", d.expectFrame(0xf6))
}

func TestOurHelloIsTheGoldenOne(t *testing.T) {
	near, far := net.Pipe()
	defer far.Close()
	ctx := testContext(t)
	go func() { _, _ = Dial(ctx, near, goldenCredentials) }()
	hello := rawDialer{t, far}.expectFrame(0xf0)
	require.Len(t, hello, len(goldenHello))
	require.Equal(t, goldenHello[:22], hello[:22])
}

func TestGoldenReasonsAndNames(t *testing.T) {
	require.Equal(t, []ReasonError{1, 2, 3, 4, 5, 6, 7},
		[]ReasonError{ErrIncompatible, ErrUnauthorized, ErrStale, ErrCrossed, ErrUnavailable, ErrBusy, ErrNoTLS})

	secret, other := strings.Repeat("s", 32), goldenCredentials.Worker
	require.Equal(t, fmt.Sprintf("@weft-%x", goldenMAC(secret, "id", "")[:16]), Secret([]byte(secret)).ID().SocketName())
	require.Equal(t, WorkerProof([]byte(goldenMAC(secret, "signature", string(other[:])))), Secret([]byte(secret)).ProofFor(other))
}
