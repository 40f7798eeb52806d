package rdma

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/rdmatest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

const railFailed = "an RDMA rail failed"

var table = sync.OnceValue(func() []byte { return gputest.Noise(0, 2<<20) })

// content differs from one step to the next.
func content(step, n int) []byte { return table()[step*4099%(1<<20):][:n] }

// traffic runs a stream of every kind of transfer concurrently. Each stream checks every byte of
// every step, which also shows that nothing is lost, repeated or reordered.
type traffic struct {
	pair
	streams  []*stream
	stopping atomic.Bool
	running  sync.WaitGroup
}

type stream struct {
	steps atomic.Int64
	err   atomic.Pointer[error]
}

func (x *traffic) start(name string, step func(i int) error) {
	s := new(stream)
	x.streams = append(x.streams, s)
	x.running.Go(func() {
		for i := 0; !x.stopping.Load(); i++ {
			if err := step(i); err != nil {
				s.err.Store(new(fmt.Errorf("%s, step %d: %w", name, i, err)))
				return
			}
			s.steps.Add(1)
		}
	})
}

func differ(want, got []byte) error {
	if !bytes.Equal(want, got) {
		return errors.New("the bytes differ")
	}
	return nil
}

// messages posts a burst of sends with one tag, so that only their order matches them.
func (x *traffic) messages(tag ucp.Tag, from, to *ucp.Endpoint, sizes ...int) func(int) error {
	buffer := make([]byte, 1<<20)
	return func(step int) error {
		var sent []ucp.Request
		for i, n := range sizes {
			sent = append(sent, from.PostSend(tag, ucm.Bytes(content(step*len(sizes)+i, n))))
		}
		for i, n := range sizes {
			status, err := to.Recv(x.ctx, tag, ucp.Exact, ucm.Bytes(buffer))
			if err == nil {
				_, err = sent[i].Wait(x.ctx)
			}
			if err = errors.Join(err, differ(content(step*len(sizes)+i, n), buffer[:status.Len])); err != nil {
				return err
			}
		}
		return nil
	}
}

func startTraffic(p pair) *traffic {
	const size = 600 << 10 // more than one segment
	x := &traffic{pair: p}
	x.start("messages out", x.messages(1, p.near, p.far, 8, 20_000, 100, 800<<10, 0, 3000))
	x.start("lent messages", x.lentMessages(3, size))
	x.start("messages back", x.messages(2, p.far, p.near, 8, 9, 10, 5000, 11, 12))

	written, read, got := make([]byte, size), make([]byte, size), make([]byte, size)
	writer, reader, counter := p.attach(ucm.Bytes(written)), p.attach(ucm.Bytes(read)), p.attach(ucm.Slice(make([]uint64, 1)))
	x.start("puts", func(i int) error {
		want := bytes.Clone(content(i, size))
		puts := []ucp.Request{writer.PostPut(0, ucm.Bytes(content(i, size)))}
		for j := 1; j <= 3; j++ { // each overlaps the ones before it
			off, part := size-j*50_000, content(i+j, 50_000+(j-1)*30_000)
			puts = append(puts, writer.PostPut(off, ucm.Bytes(part)))
			copy(want[off:], part)
		}
		err := writer.Flush(p.ctx)
		for _, r := range puts {
			_, failure := r.Wait(p.ctx)
			err = errors.Join(err, failure)
		}
		return errors.Join(err, differ(want, written))
	})
	x.start("gets", func(i int) error {
		copy(read, content(i, size))
		runtime.GC() // the collector must not free a buffer that a transfer uses
		err := reader.Get(p.ctx, 0, ucm.Bytes(got))
		return errors.Join(err, differ(read, got))
	})
	x.start("atomics", func(i int) error {
		old, err := counter.FetchAdd64(p.ctx, 0, 1)
		if err == nil && old != uint64(i) {
			err = fmt.Errorf("the word held %d", old)
		}
		return err
	})
	p.t.Cleanup(x.stop)
	return x
}

// stop ends the streams, and fails the test if one of them has failed.
func (x *traffic) stop() {
	x.stopping.Store(true)
	x.running.Wait()
	for _, s := range x.streams {
		if err := s.err.Load(); err != nil {
			require.NoError(x.t, *err)
		}
	}
}

// lentMessages sends between buffers from ucm.Alloc, which the receiver fetches.
func (x *traffic) lentMessages(tag ucp.Tag, size int) func(int) error {
	from, to := gputest.Alloc(x.t, memtype.Host, make([]byte, size)), gputest.Alloc(x.t, memtype.Host, make([]byte, size))
	return func(step int) error {
		copy(from.Bytes(), content(step, size))
		sent := x.near.PostSend(tag, from)
		_, err := x.far.Recv(x.ctx, tag, ucp.Exact, to)
		_, failure := sent.Wait(x.ctx)
		return errors.Join(err, failure, differ(content(step, size), to.Bytes()))
	}
}

// advance returns once every stream has begun and ended another step.
func (x *traffic) advance() {
	x.t.Helper()
	var goals []int64
	for _, s := range x.streams {
		goals = append(goals, s.steps.Load()+2)
	}
	for i, s := range x.streams {
		x.await("traffic", func() bool { return s.steps.Load() >= goals[i] || s.err.Load() != nil })
		if err := s.err.Load(); err != nil {
			require.NoError(x.t, *err)
		}
	}
}

// cutWhileBusy cuts a cable as a transfer crosses it.
func (x *traffic) cutWhileBusy(cable rdmatest.Cable) {
	before := cable.Counter(x.t, "sent_pkts")
	x.await("packets on the cable", func() bool { return cable.Counter(x.t, "sent_pkts") > before+16 })
	cable.Cut(x.t)
}

func TestTransfersOutliveEachRail(t *testing.T) {
	x := startTraffic(cabledPair(t))
	x.cutWhileBusy(1)
	x.awaitLog(railFailed, 2) // one from each side
	require.Greater(t, growth(t, "sent_pkts", x.advance)[0], 1<<20/mtu)

	x.cutWhileBusy(0)
	x.awaitLog(`messages_use="the wire-up socket"`, 2)
	x.advance()
}

// The bound is far above the second that it takes even on a loaded machine.
func TestAMendedCableCarriesTrafficAgain(t *testing.T) {
	const outage, bound = 3 * time.Second, 10 * time.Second
	x := startTraffic(cabledPair(t))
	x.cutWhileBusy(0)
	time.Sleep(outage)
	x.awaitLog(railFailed, 2)
	rdmatest.Cable(0).Mend(t)
	mended, before := time.Now(), rdmatest.Cable(0).Counter(t, "sent_pkts")
	x.await("data on the cable", func() bool { return rdmatest.Cable(0).Counter(t, "sent_pkts") > before+64 })
	t.Logf("%s after it was mended, the cable's counter grew by 64 packets", time.Since(mended).Round(time.Millisecond))
	require.Less(t, time.Since(mended), bound)
	x.advance()
}

// No message is on the socket when the rail is restored, so only the first acknowledgement can open the window.
func TestAnIdleConnectionLeavesTheSocketForAMendedCable(t *testing.T) {
	x := startTraffic(cabledPair(t))
	for i, cable := range rdmatest.Cables {
		cable.Cut(t)
		x.awaitLog(railFailed, 2*(i+1))
	}
	x.stop()
	x.log.level.Set(slog.LevelInfo)
	rdmatest.Cable(0).Mend(t)
	x.awaitLog("an RDMA rail works again", 2)
	back := x.pair
	back.near, back.far = x.far, x.near
	for _, p := range []pair{back, x.pair} {
		p.send(noise(1, 100), noise(2, 100))
	}
}

func TestTheOnlyRailTakesTheCableThatWorks(t *testing.T) {
	rdmatest.RequireVM(t)
	t.Setenv(settings.RDMARails, "1")
	s, brief := newFixture(t), ucp.WithKeepalive(briefKeepalive)
	user, owner := s.worker(ucp.WithNetDevices(rdmatest.Near), brief), s.worker(ucp.WithNetDevices(rdmatest.Far), brief)
	rdmatest.Cable(0).Cut(t)
	p := s.connect(user, owner)
	packets := growth(t, "sent_pkts", func() {
		require.Equal(t, []string{"rdma"}, p.send(noise(1, 64<<10), noise(2, 64<<10)).Transports)
	})
	require.GreaterOrEqual(t, packets[1], 64<<10/mtu)
}

// Here the messages move to the second rail, with no socket to tell the peer of it.
func TestTransfersOutliveTheSocketUntilTheLastRailGoes(t *testing.T) {
	p := cabledPair(t)
	rdmatest.CutLoopback(t)
	p.awaitLog("only its rails are left", 2)
	x := startTraffic(p)
	x.cutWhileBusy(0)
	x.awaitLog(railFailed, 2)
	x.advance()

	x.stop()
	rdmatest.Cable(1).Cut(t)
	for _, e := range []*ucp.Endpoint{p.near, p.far} { // they send nothing, so only a heartbeat can tell
		_, err := e.Recv(p.ctx, 0, ucp.Exact, ucm.Bytes(nil))
		require.ErrorIs(t, err, ucp.ErrPeerLost)
	}
}

func TestAnAtomicOnAFailedRailReportsAnUnknownOutcome(t *testing.T) {
	t.Setenv(settings.RDMAAtomics, "device")
	p := cabledPair(t)
	remote := p.attach(ucm.Slice([]uint64{40}))
	rdmatest.Cable(0).Cut(t)
	_, err := remote.FetchAdd64(p.ctx, 0, 1)
	require.ErrorIs(t, err, ucp.ErrOutcomeUnknown)
	old, err := remote.FetchAdd64(p.ctx, 0, 1)
	require.NoError(t, err)
	require.Equal(t, uint64(40), old, "the first never arrived, and must not be repeated")
}

func TestPortsThatCannotReachEachOtherLeaveTCP(t *testing.T) {
	rdmatest.RequireVM(t)
	s, brief := newFixture(t), ucp.WithKeepalive(briefKeepalive)
	user, owner := s.worker(ucp.WithNetDevices("lo,rxe0"), brief), s.worker(ucp.WithNetDevices("lo,rxe2"), brief)
	rdmatest.Cable(0).Cut(t)
	require.Equal(t, []string{"tcp"}, s.connect(user, owner).send(noise(1, 8), noise(2, 8)).Transports)
	require.Contains(t, s.log.String(), "rxe0:1")
}
