package ucp_test

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucp"
)

func TestAStreamHasTheAddressesOfItsTCPConnection(t *testing.T) {
	for _, transports := range []string{"shm,tcp", "tcp"} {
		listener := listen(t, newWorker(t), "127.0.0.1:0")
		p := dialPair(t, listener, newWorker(t, ucp.WithTransports(transports)))
		client, server := p.a.Stream(), p.b.Stream()
		for _, addr := range []net.Addr{client.LocalAddr(), client.RemoteAddr(), server.LocalAddr(), server.RemoteAddr()} {
			require.IsType(t, new(net.TCPAddr), addr)
		}
		require.Equal(t, listener.Addr().String(), server.LocalAddr().String())
		require.Equal(t, listener.Addr().String(), client.RemoteAddr().String())
		require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
		require.NotEqual(t, client.LocalAddr().String(), client.RemoteAddr().String())
	}
}
