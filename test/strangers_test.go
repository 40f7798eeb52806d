package test

import (
	"io"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucp"
)

// knock connects to a listener of the test's, and sends text.
func (s site) knock(address, text string) (conn net.Conn) {
	s.t.Helper()
	require.NoError(s.t, s.enter(func() (err error) {
		conn, err = new(net.Dialer).DialContext(s.t.Context(), "tcp", address)
		return err
	}))
	s.t.Cleanup(func() { _ = conn.Close() })
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	_, _ = io.WriteString(conn, text) // it may have hung up already
	return conn
}

// lastWords returns what a listener says before it hangs up.
func lastWords(t *testing.T, conn net.Conn) string {
	t.Helper()
	text, err := io.ReadAll(conn)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	return string(text)
}

// hello is the first frame of a release that speaks these wire versions. No release may change it.
func hello(lowest, highest byte) string {
	return "\xf0\x00\x36\x00WEFT" + string([]byte{lowest, highest}) + string(make([]byte, 48))
}

func TestJunkIsDroppedAtOnce(t *testing.T) {
	for _, encryption := range []string{"WEFT_ENCRYPT=no", encrypt} {
		here := site{t: t, settings: []string{encryption, "WEFT_CONNECT_TIMEOUT=1h"}}
		server := here.serve("")
		for _, junk := range []string{
			"GET / HTTP/1.1\r\nHost: a\r\n\r\n", string(gputest.Noise(1, 1<<20)),
			"\xf0\x00\xff\xff\xff", "\x16\x03\x01\xff\xff", "\xf0\xff\x00\x00\x00", hello(9, 1), hello(1, 99) + hello(1, 99),
		} {
			lastWords(t, here.knock(server.listener, junk))
		}
		require.Equal(t, overShm, here.visit(server.listener, "WEFT_TLS=shm"))
		server.kill()
		require.Empty(t, server.log.String())
	}
}

func TestAHandshakeHasOnlySoLong(t *testing.T) {
	here := site{t: t}
	server := here.serve("", "WEFT_CONNECT_TIMEOUT=200ms")
	silent, stalled, slow := here.knock(server.listener, ""), here.knock(server.listener, hello(1, 99)), here.knock(server.listener, "\xf0\x00\x00\x40")
	for sent, err := 0, error(nil); err == nil; sent++ { // progress earns no more time
		require.Less(t, sent, 3000)
		time.Sleep(20 * time.Millisecond)
		_, err = slow.Write([]byte{0})
	}
	lastWords(t, silent)
	lastWords(t, stalled)
}

func TestACrowdOfStrangersDelaysNoPeer(t *testing.T) {
	const descriptors, crowd = 128, 400
	for _, encryption := range []string{"WEFT_ENCRYPT=no", encrypt} {
		here := site{t: t, settings: []string{encryption, "WEFT_CONNECT_TIMEOUT=1h", "WEFT_TLS=shm"}}
		server := site{t: t, prepare: "ulimit -n " + strconv.Itoa(descriptors), settings: here.settings}.serve("")
		var strangers []net.Conn
		for range crowd {
			strangers = append(strangers, here.knock(server.listener, ""))
		}
		require.Equal(t, overShm, here.visit(server.listener))
		for _, conn := range strangers[:crowd-descriptors/8] {
			require.Contains(t, lastWords(t, conn), "too many handshakes")
		}
		server.kill()
		require.Empty(t, server.log.String())
	}
}

func TestAnotherJobsRankDoesNotDisturbAJoin(t *testing.T) {
	here, there := twoHosts(t, withToken, "WEFT_ROOT=10.0.0.1:9000", "WEFT_JOB=ours")
	root := here.startRank(0)
	require.Contains(t, there.startRank(1, withToken+"x").result(), ucp.ErrAuth.Error())
	require.Contains(t, there.startRank(1, "WEFT_JOB=theirs").result(), `belongs to job "ours"`)
	lastWords(t, there.knock("10.0.0.1:9000", "GET /healthz HTTP/1.1\r\n\r\n"))
	there.knock("10.0.0.1:9000", "")
	require.Equal(t, oneMachine[1], there.startRank(1).result())
	require.Equal(t, oneMachine[0], root.result())
}
