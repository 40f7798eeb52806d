//go:build cgo

package gpu

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/rpc"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// The test binary, run with this argument, is a Peer.
const peerArgument = "peer"

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == peerArgument {
		if err := serve(); err != nil {
			log.Fatal(err)
		}
		return
	}
	gputest.Main(m)
}

// testTimeout only turns a hang into a failure.
func testTimeout() time.Duration {
	if gputest.Real() {
		return 10 * time.Second
	}
	return time.Minute
}

// Peer is a process with one endpoint, which the test controls by RPC.
type Peer struct {
	driver   accel.Driver
	worker   *ucp.Worker
	listener *ucp.Listener
	endpoint *ucp.Endpoint
	remote   *ucp.Remote
	region   *ucp.Region
	other    func() cudatest.Context
	segment  func() cudatest.Segment
	frees    sync.Map // by address
}

// outsideTest is all that cudatest needs of a test.
type outsideTest struct{ testing.TB }

func (outsideTest) Helper()                           {}
func (outsideTest) Cleanup(func())                    {}
func (outsideTest) Fatalf(format string, args ...any) { log.Fatalf(format, args...) }

func serve() (err error) {
	p := &Peer{
		other:   sync.OnceValue(func() cudatest.Context { return cudatest.NewContext(outsideTest{}) }),
		segment: sync.OnceValue(func() cudatest.Segment { return cudatest.Primary(outsideTest{}).NewSegment(1 << 15) }),
	}
	if p.driver, err = accel.Open(accel.CUDA); err != nil {
		return err
	}
	if p.worker, err = ucp.NewWorker(); err != nil {
		return err
	}
	if err := rpc.Register(p); err != nil {
		return err
	}
	rpc.ServeConn(os.NewFile(3, "test"))
	_ = p.worker.Close() // the other peer may be gone
	return nil
}

func withTestTimeout(do func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout())
	defer cancel()
	return do(ctx)
}

func (p *Peer) Listen(_ bool, address *string) (err error) {
	p.listener, err = p.worker.Listen("127.0.0.1:0")
	if err == nil {
		*address = p.listener.Addr().String()
	}
	return err
}

// Join dials, or with no address accepts.
func (p *Peer) Join(address string, _ *bool) error {
	return withTestTimeout(func(ctx context.Context) (err error) {
		if address == "" {
			p.endpoint, err = p.listener.Accept(ctx)
		} else {
			p.endpoint, err = p.worker.Dial(ctx, address)
		}
		return err
	})
}

// Memory is a range of a peer's memory.
type Memory struct {
	Kind string
	Addr uintptr
	Len  int
}

func (m Memory) sub(off, n int) Memory { return Memory{m.Kind, m.Addr + uintptr(off), n} }
func (m Memory) buffer() ucm.Buffer    { return ucm.Pointer(m.Addr, m.Len) }

// The kinds of memory. Any other is the path of a library for cudatest.AllocWith.
const (
	malloc       = "cuMemAlloc"
	otherContext = "another context"
	virtual      = "virtual"
	virtualNoFD  = "virtual without descriptors"
	sharedPool   = "shared pool"
	defaultPool  = "default pool"
	managed      = "managed"
	pinned       = "pinned"
)

func (p *Peer) Alloc(wanted Memory, m *Memory) (err error) {
	var free func() error
	*m = wanted
	switch m.Kind {
	case malloc, managed:
		m.Addr, err = p.driver.Alloc(0, map[string]accel.Kind{malloc: accel.DeviceMemory, managed: accel.ManagedMemory}[m.Kind], m.Len)
		free = func() error { return p.driver.Free(0, m.Addr) }
	case virtual, sharedPool, defaultPool:
		how := map[string]accel.AllocMethod{virtual: accel.VirtualMemory, sharedPool: accel.SharedPool, defaultPool: accel.DefaultPool}[m.Kind]
		m.Addr, free, err = p.driver.(accel.Allocator).AllocAs(0, how, m.Len)
	case otherContext:
		m.Addr = p.other().Alloc(m.Len)
	case virtualNoFD:
		m.Addr = cudatest.Primary(outsideTest{}).AllocVirtual(m.Len/cudatest.VirtualChunk + 1)
	case pinned:
		var a *ucm.Allocation
		a, err = ucm.Alloc(memtype.Host, m.Len, ucm.Pinned())
		if err == nil {
			m.Addr, free = a.Pointer(), a.Free
		}
	default:
		m.Addr, free, err = cudatest.AllocWith(m.Kind, m.Len)
	}
	p.frees.Store(m.Addr, free)
	return err
}

func (p *Peer) Free(m Memory, _ *bool) error {
	free, _ := p.frees.LoadAndDelete(m.Addr)
	return free.(func() error)()
}

// Resize names chunks of the peer's one segment, which reserves 64 GiB.
type Resize struct{ Unmap, Map []int }

func (p *Peer) Resize(r Resize, m *Memory) error {
	for _, i := range r.Unmap {
		p.segment().Unmap(i)
	}
	for _, i := range r.Map {
		p.segment().Map(i, true)
	}
	*m = Memory{Kind: virtual, Addr: p.segment().Base}
	return nil
}

// period is a prime, so that no piece of a transfer looks like another.
const period = 100_003

var twoPeriods = bytes.Repeat(gputest.Noise(0, period), 2)

// noise is far cheaper than gputest.Noise under the race detector.
func noise(seed, n int) []byte {
	return bytes.Repeat(twoPeriods[seed*257%period:][:min(n, period)], n/period+1)[:n]
}

// Content is memory that should hold the noise of a seed, which is also its tag.
type Content struct {
	Memory
	Seed int
}

func (p *Peer) Fill(c Content, _ *bool) error {
	return ucm.Copy(c.buffer(), ucm.Bytes(noise(c.Seed, c.Len)))
}

func (p *Peer) Check(c Content, _ *bool) error {
	got, want := make([]byte, c.Len), noise(c.Seed, c.Len)
	if err := ucm.Copy(ucm.Bytes(got), c.buffer()); err != nil || bytes.Equal(got, want) {
		return err
	}
	var i int
	for got[i] == want[i] {
		i++
	}
	return fmt.Errorf("%+v differs from byte %d on: %.8x, not %.8x", c, i, got[i:], want[i:])
}

// inContext transfers from a thread whose context is that of the memory, and must stay so.
func (p *Peer) inContext(m Memory, transfer func(context.Context) error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if m.Kind == otherContext {
		defer p.other().Enter()()
	}
	before := cudatest.CurrentContext(outsideTest{})
	err := withTestTimeout(transfer)
	if after := cudatest.CurrentContext(outsideTest{}); after != before {
		return fmt.Errorf("the current context has changed from %#x to %#x", before, after)
	}
	return err
}

func (p *Peer) Send(c Content, _ *bool) error {
	if err := p.Fill(c, nil); err != nil {
		return err
	}
	return p.inContext(c.Memory, func(ctx context.Context) error { return p.endpoint.Send(ctx, ucp.Tag(c.Seed), c.buffer()) })
}

func (p *Peer) Recv(c Content, route *ucp.Route) error {
	if err := p.inContext(c.Memory, func(ctx context.Context) error {
		_, err := p.endpoint.Recv(ctx, ucp.Tag(c.Seed), ucp.Exact, c.buffer(), ucp.ReportRoute(route))
		return err
	}); err != nil {
		return err
	}
	return p.Check(c, nil)
}

// RecvOnStream holds a stream of the application's while the transfer maps the sender's memory.
func (p *Peer) RecvOnStream(c Content, route *ucp.Route) error {
	stream := cudatest.Primary(outsideTest{}).NewStream()
	return withTestTimeout(func(ctx context.Context) error {
		received := p.endpoint.PostRecv(ucp.Tag(c.Seed), ucp.Exact, c.buffer(), ucp.OnStream(stream.Handle), ucp.ReportRoute(route))
		if _, err := received.Wait(ctx); err != nil {
			return err
		}
		stream.Synchronize()
		return p.Check(c, nil)
	})
}

// Expose closes the last region, and opens m unless it is empty.
func (p *Peer) Expose(m Memory, key *string) (err error) {
	if p.region != nil {
		err = p.region.Close()
		p.region = nil
	}
	if err != nil || m.Len == 0 {
		return err
	}
	p.region, err = p.worker.Expose(m.buffer(), ucp.Read|ucp.Write)
	if err == nil {
		*key = p.region.Key().Encode()
	}
	return err
}

// Attach never closes its Remote.
func (p *Peer) Attach(text string, _ *bool) error {
	key, err := ucp.ParseKey(text)
	return errors.Join(err, withTestTimeout(func(ctx context.Context) (err error) {
		p.remote, err = p.endpoint.Attach(ctx, key)
		return err
	}))
}

func (p *Peer) Put(c Content, route *ucp.Route) error {
	return withTestTimeout(func(ctx context.Context) error {
		return errors.Join(p.Fill(c, nil), p.remote.Put(ctx, 0, c.buffer(), ucp.ReportRoute(route)), p.remote.Flush(ctx))
	})
}

// Usage is a peer's CPU time and cache counters.
type Usage struct {
	CPU          time.Duration
	Hits, Misses uint64 // of the cache of mappings
}

func (p *Peer) Usage(_ bool, u *Usage) error {
	var self syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &self); err != nil {
		return err
	}
	u.CPU = time.Duration(self.Utime.Nano() + self.Stime.Nano())
	for _, cache := range ucp.ReadStats().Caches {
		if cache.Name == "mapping" {
			u.Hits, u.Misses = cache.Hits, cache.Misses
		}
	}
	return nil
}

// Held gives the bytes in use of a real GPU, or the mappings and descriptors that this
// process has of the double's.
func (p *Peer) Held(_ bool, held *int) error {
	if gputest.Real() {
		*held = cudatest.Primary(outsideTest{}).UsedMemory()
		return nil
	}
	const name = "weft-gpu-double"
	maps, mapsErr := os.ReadFile("/proc/self/maps")
	*held = bytes.Count(maps, []byte(name))
	descriptors, err := filepath.Glob("/proc/self/fd/*")
	for _, fd := range descriptors {
		target, _ := os.Readlink(fd) // it may have been closed since
		*held += strings.Count(target, name)
	}
	return errors.Join(mapsErr, err)
}

// Exported is memory of a process that does not use Weft.
type Exported struct {
	Handle    []byte
	ChunkSize int
	Files     []int // among those that the peer inherited
}

func (p *Peer) Import(e Exported, m *Memory) error {
	var files []*os.File
	for _, i := range e.Files {
		files = append(files, os.NewFile(uintptr(4+i), "inherited"))
		defer files[len(files)-1].Close()
	}
	from := ucm.IPCHandle(e.Handle)
	if e.ChunkSize > 0 {
		from = ucm.VirtualChunks(e.ChunkSize, files...)
	} else if files != nil {
		from = ucm.PoolPointer(files[0], e.Handle)
	}
	a, err := ucm.Import(memtype.CUDA, from)
	if err == nil {
		*m = Memory{"imported", a.Pointer(), a.Buffer().Len()}
		p.frees.Store(m.Addr, a.Free)
	}
	return err
}
