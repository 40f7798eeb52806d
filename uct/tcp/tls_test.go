package tcp_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/tlsrecord"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/ucttest"
)

// tlsIface starts TLS on each link before it connects, as wire-up does.
type tlsIface struct {
	uct.Iface
	config *tls.Config
}

type tlsLink struct {
	uct.Link
	session *tlsrecord.Session
}

func (l tlsLink) Session() *tlsrecord.Session { return l.session }

func (i tlsIface) Connect(ctx context.Context, link uct.Link) (uct.Conn, error) {
	fd, err := link.Socket()
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "socket")
	defer file.Close()
	socket, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	defer socket.Close()
	session := tlsrecord.New(socket.(*net.TCPConn), i.config, link.Peer().Dialer)
	if err := session.Conn.HandshakeContext(ctx); err != nil {
		return nil, err
	}
	return i.Iface.Connect(ctx, tlsLink{link, session})
}

func TestConformanceUnderTLS(t *testing.T) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	der, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	require.NoError(t, err)
	config := &tls.Config{
		Certificates:       []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		InsecureSkipVerify: true, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	}
	plain, _ := uct.Lookup("tcp")
	encrypted := plain
	encrypted.Open = func(c uct.Config) (uct.Iface, error) {
		iface, err := plain.Open(c)
		return tlsIface{iface, config}, err
	}
	ucttest.Run(t, encrypted)
}
