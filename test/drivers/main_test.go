//go:build cgo

package drivers_test

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

func TestMain(m *testing.M) {
	if err := os.Setenv("WEFT_NET_DEVICES", "lo"); err != nil {
		panic(err)
	}
	gputest.Main(m)
}

// testContext only turns a hang into a failure.
func testContext(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// warnings collects what workers log.
type warnings struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *warnings) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.Write(p)
}

func (w *warnings) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.text.String()
}

func newWorker(t *testing.T, log *warnings, transports string) *ucp.Worker {
	logger := slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	w, err := ucp.NewWorker(ucp.WithTransports(transports), ucp.WithLogger(logger))
	require.NoError(t, err)
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func addressOf(t *testing.T, w *ucp.Worker) ucp.Address {
	address, err := w.Address()
	require.NoError(t, err)
	return address
}

type pair struct {
	from, to *ucp.Endpoint
	log      *warnings
}

func newPair(t *testing.T, transports string) (p pair) {
	p.log = new(warnings)
	a, b := newWorker(t, p.log, transports), newWorker(t, p.log, transports)
	var err error
	p.from, err = a.Connect(testContext(t), addressOf(t, b))
	require.NoError(t, err)
	p.to, err = b.Connect(testContext(t), addressOf(t, a))
	require.NoError(t, err)
	return p
}

// buffer returns zeroed memory at an odd address, whose type Weft has to detect.
func buffer(t *testing.T, typ memtype.Type, n int, opts ...ucm.AllocOption) ucm.Buffer {
	return ucm.Pointer(gputest.Alloc(t, typ, make([]byte, n+1), opts...).Pointer()+1, n)
}

var lastSeed int

// transfer moves and checks new content, and returns the transports that either side used.
func (p pair) transfer(t *testing.T, src, dst ucm.Buffer) []string {
	t.Helper()
	lastSeed++
	want := gputest.Noise(lastSeed, src.Len())
	require.NoError(t, ucm.Copy(src, ucm.Bytes(want)))
	var sent, received ucp.Route
	receive := p.to.PostRecv(1, ucp.Exact, dst, ucp.ReportRoute(&received))
	require.NoError(t, p.from.Send(testContext(t), 1, src, ucp.ReportRoute(&sent)))
	_, err := receive.Wait(testContext(t))
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, gputest.Read(t, dst)), "%d bytes by %v", len(want), received)
	return append(sent.Transports, received.Transports...)
}
