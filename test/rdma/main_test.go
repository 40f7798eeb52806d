// Package rdma checks the RDMA transport through ucp: with cables cut, peers killed
// and memory limited. Tests whose names end in OnTheDouble run anywhere, and
// `make test-rdma` runs the others.
package rdma

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/rdmatest"
	_ "github.com/weft/weft/plugin/rdma"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func TestMain(m *testing.M) {
	if address := os.Getenv(peerVariable); address != "" {
		fmt.Println(runPeer(address))
		return
	}
	gputest.Main(m)
}

// testTimeout only turns a hang into a failure.
const testTimeout = time.Minute

type logBuffer struct {
	level slog.LevelVar
	mu    sync.Mutex
	text  strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) has(phrase string) bool { return strings.Contains(l.String(), phrase) }

// fixture is what the workers of one test share.
type fixture struct {
	t   *testing.T
	ctx context.Context
	log *logBuffer // of warnings
}

func newFixture(t *testing.T) fixture {
	rdmatest.Require(t)
	return fixtureOf(t)
}

func fixtureOf(t *testing.T) fixture {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	s := fixture{t, ctx, new(logBuffer)}
	s.log.level.Set(slog.LevelWarn)
	t.Cleanup(func() {
		cancel()
		if t.Failed() {
			t.Log("the log:\n", s.log)
		}
	})
	return s
}

func (s fixture) options(opts ...ucp.Option) []ucp.Option {
	logger := slog.New(slog.NewTextHandler(s.log, &slog.HandlerOptions{Level: &s.log.level}))
	return append([]ucp.Option{ucp.WithTransports("rdma,tcp"), ucp.WithToken(secret), ucp.WithLogger(logger)}, opts...)
}

func (s fixture) worker(opts ...ucp.Option) *ucp.Worker {
	w, err := ucp.NewWorker(s.options(opts...)...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = w.Close() })
	return w
}

func (s fixture) listen(w *ucp.Worker) *ucp.Listener {
	listener, err := w.Listen("127.0.0.1:0")
	require.NoError(s.t, err)
	return listener
}

// pair is two endpoints: near leads to the owner of memory, and far back from it.
type pair struct {
	fixture
	near, far *ucp.Endpoint
	owner     *ucp.Worker
}

func (s fixture) connect(user, owner *ucp.Worker) pair {
	p, listener := pair{fixture: s, owner: owner}, s.listen(owner)
	var err error
	p.near, err = user.Dial(s.ctx, listener.Addr().String())
	require.NoError(s.t, err)
	p.far, err = listener.Accept(s.ctx)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _, _ = p.near.Abort(), p.far.Abort() })
	return p
}

// briefKeepalive makes a cut rail fail within a second.
const briefKeepalive = 8 * time.Second

// cabledPair has a worker at each end of the emulated machine's cables.
func cabledPair(t *testing.T) pair {
	rdmatest.RequireVM(t)
	s, brief := newFixture(t), ucp.WithKeepalive(briefKeepalive)
	return s.connect(s.worker(ucp.WithNetDevices(rdmatest.Near), brief), s.worker(ucp.WithNetDevices(rdmatest.Far), brief))
}

func (p pair) attach(b ucm.Buffer) *ucp.Remote {
	region, err := p.owner.Expose(b, ucp.Read|ucp.Write|ucp.Atomic)
	require.NoError(p.t, err)
	p.t.Cleanup(func() { require.NoError(p.t, region.Close()) })
	remote, err := p.near.Attach(p.ctx, region.Key())
	require.NoError(p.t, err)
	return remote
}

// send moves and checks a message, and returns the receiver's route.
func (p pair) send(from, to ucm.Buffer) (route ucp.Route) {
	sent := p.near.PostSend(0, from)
	_, err := p.far.Recv(p.ctx, 0, ucp.Exact, to, ucp.ReportRoute(&route))
	require.NoError(p.t, err)
	_, err = sent.Wait(p.ctx)
	require.NoError(p.t, err)
	p.requireSame(from, to)
	return route
}

func (s fixture) requireSame(a, b ucm.Buffer) {
	s.t.Helper()
	require.True(s.t, bytes.Equal(gputest.Read(s.t, a), gputest.Read(s.t, b)), "the bytes differ")
}

func (s fixture) await(what string, condition func() bool) {
	s.t.Helper()
	for !condition() {
		require.NoError(s.t, s.ctx.Err(), "waiting for %s", what)
		time.Sleep(5 * time.Millisecond)
	}
}

func (s fixture) awaitLog(phrase string, times int) {
	s.t.Helper()
	s.await(phrase, func() bool { return strings.Count(s.log.String(), phrase) >= times })
}

func noise(seed, n int) ucm.Buffer { return ucm.Bytes(gputest.Noise(seed, n)) }
