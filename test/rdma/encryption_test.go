package rdma

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/testutil/rdmatest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// encryptedPair is cabledPair with a forwarded port in wire-up's way. That keeps the
// connection from counting as loopback, so it is encrypted as between two hosts.
func encryptedPair(t *testing.T) pair {
	rdmatest.RequireVM(t)
	s, brief := newFixture(t), ucp.WithKeepalive(briefKeepalive)
	user, owner := s.worker(ucp.WithNetDevices(rdmatest.Near), brief), s.worker(ucp.WithNetDevices(rdmatest.Far), brief)
	p, listener := pair{fixture: s, owner: owner}, s.listen(owner)

	port, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer port.Close()
	out, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	go func() {
		defer out.Close()
		in, err := port.Accept()
		if err != nil {
			return
		}
		defer in.Close()
		go func() { _, _ = io.Copy(in, out) }()
		_, _ = io.Copy(out, in)
	}()

	p.near, err = user.Dial(s.ctx, port.Addr().String())
	require.NoError(t, err)
	p.far, err = listener.Accept(s.ctx)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = p.near.Abort(), p.far.Abort() })
	return p
}

// capture records the emulated machine's packets. The function returns those since its last call.
func capture(t *testing.T) func() []byte {
	all := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, int(all))
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(fd) })
	return func() (seen []byte) {
		packet := make([]byte, 1<<17)
		for {
			n, err := unix.Read(fd, packet)
			if err != nil {
				return seen
			}
			seen = append(seen, packet[:n]...)
		}
	}
}

func TestTheCablesShowNoMessageOrRegionKey(t *testing.T) {
	for encrypted, connect := range map[bool]func(*testing.T) pair{true: encryptedPair, false: cabledPair} {
		p := connect(t)
		packets := capture(t)
		message := []byte("a message with a secret")
		require.Equal(t, []string{"rdma"}, p.send(ucm.Bytes(message), ucm.Bytes(make([]byte, len(message)))).Transports)

		region, err := p.owner.Expose(ucm.Bytes(make([]byte, 8)), ucp.Read)
		require.NoError(t, err)
		_, err = p.near.Attach(p.ctx, region.Key())
		require.NoError(t, err)
		require.NoError(t, region.Close())
		_, text, _ := strings.Cut(region.Key().Encode(), "-")
		key, err := base64.RawURLEncoding.DecodeString(text)
		require.NoError(t, err)

		seen := packets()
		require.Equal(t, !encrypted, bytes.Contains(seen, message), "the message")
		require.Equal(t, !encrypted, bytes.Contains(seen, key[:16]), "the region's key")
	}
}

func TestEncryptedTrafficOutlastsEveryRail(t *testing.T) {
	x := startTraffic(encryptedPair(t))
	x.advance()
	for i, cable := range rdmatest.Cables {
		cable.Cut(t)
		x.awaitLog(railFailed, 2*(i+1))
		x.advance()
	}
}
