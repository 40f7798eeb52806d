package test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// The test binary starts itself as a peer, which dials the test and runs a role.
const (
	roleVariable    = "PEER_ROLE"
	addressVariable = "PEER_ADDRESS"

	// testTimeout only turns a hang into a failure.
	testTimeout = time.Minute
	large       = 8 << 20
)

const (
	tagData ucp.Tag = iota
	tagControl
)

// roles are what a peer can do. Each test file adds its own.
var roles = map[string]func(context.Context, *ucp.Endpoint) error{
	"echo":      echoFrom(memtype.Unknown),
	"echo-weft": echoFrom(memtype.Host),
	"echo-cuda": echoFrom(memtype.CUDA),
}

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		if err := runRole(role); err != nil {
			fmt.Println(err)
			os.Exit(1)
		}
		return
	}
	if err := os.Setenv("WEFT_NET_DEVICES", "lo"); err != nil {
		panic(err)
	}
	gputest.Main(m)
}

// peerWorker is the worker of a process that runs a role.
var peerWorker *ucp.Worker

func runRole(role string) error {
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	defer cancel()
	if program := programs[role]; program != nil {
		return program(ctx)
	}
	w, err := ucp.NewWorker()
	if err != nil {
		return err
	}
	defer w.Close()
	peerWorker = w
	e, err := w.Dial(ctx, os.Getenv(addressVariable))
	if err != nil {
		return err
	}
	return roles[role](ctx, e)
}

// echoFrom sends each message back from a new allocation of type t, or from the heap if t is
// Unknown.
func echoFrom(t memtype.Type) func(context.Context, *ucp.Endpoint) error {
	return func(ctx context.Context, e *ucp.Endpoint) error {
		for {
			if err := echoOne(ctx, e, t); err != nil {
				return err
			}
		}
	}
}

func echoOne(ctx context.Context, e *ucp.Endpoint, t memtype.Type) error {
	m, err := e.Probe(ctx, tagData, ucp.Exact)
	if err != nil {
		return err
	}
	b := ucm.Bytes(make([]byte, m.Len()))
	if t != memtype.Unknown {
		a, err := ucm.Alloc(t, m.Len())
		if err != nil {
			return err
		}
		defer func() { _ = a.Free() }()
		b = a.Buffer()
	}
	if _, err := m.Recv(ctx, b); err != nil {
		return err
	}
	return e.Send(ctx, tagData, b)
}

type lockedText struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *lockedText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *lockedText) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// host is the test's own worker.
type host struct {
	*ucp.Worker
	t        testing.TB
	ctx      context.Context
	listener *ucp.Listener
	log      *lockedText
}

func newHost(t testing.TB, opts ...ucp.Option) *host {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testTimeout)
	t.Cleanup(cancel)
	h := &host{t: t, ctx: ctx, log: new(lockedText)}
	var err error
	h.Worker, err = ucp.NewWorker(append(opts, ucp.WithLogger(slog.New(slog.NewTextHandler(h.log, nil))))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	h.listener, err = h.Listen("127.0.0.1:0")
	require.NoError(t, err)
	return h
}

// peer is another process, and the host's endpoint to it.
type peer struct {
	*ucp.Endpoint
	*exec.Cmd
	host   *host
	output *lockedText
}

func (h *host) command(role string, settings ...string) *peer {
	p := &peer{Cmd: exec.CommandContext(h.ctx, "/proc/self/exe"), host: h, output: new(lockedText)}
	p.Env = append(os.Environ(), roleVariable+"="+role, addressVariable+"="+h.listener.Addr().String(), "GORACE=atexit_sleep_ms=0")
	p.Env = append(p.Env, settings...)
	p.Stdout, p.Stderr = p.output, p.output
	return p
}

// lacksPrivilege reports whether the kernel refuses this process a namespace or another user's
// identity. ENOSPC means that the limit on namespaces is zero, and EINVAL that the kernel lacks
// that kind of namespace, or that the user has no mapping in ours.
func lacksPrivilege(err error) bool {
	return errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EINVAL)
}

// launch starts the process. It skips the test if the process needs privileges that the test lacks.
func (p *peer) launch() *peer {
	t := p.host.t
	t.Helper()
	err := p.Start()
	if p.SysProcAttr != nil && lacksPrivilege(err) {
		t.Skip("cannot start such a process here:", err)
	}
	require.NoError(t, err)
	t.Cleanup(p.reap)
	return p
}

func (p *peer) reap() {
	_ = p.Process.Kill()
	_ = p.Wait()
	if p.host.t.Failed() {
		p.host.t.Log("the peer printed:", p.output)
	}
}

func (p *peer) accept() *peer {
	p.host.t.Helper()
	var err error
	p.Endpoint, err = p.host.listener.Accept(p.host.ctx)
	require.NoError(p.host.t, err)
	return p
}

func (h *host) start(role string, settings ...string) *peer {
	h.t.Helper()
	return h.command(role, settings...).launch().accept()
}

// freeze stops the process, and returns when every thread of it has stopped.
func (p *peer) freeze() {
	require.NoError(p.host.t, p.Process.Signal(syscall.SIGSTOP))
	var status syscall.WaitStatus
	_, err := syscall.Wait4(p.Process.Pid, &status, syscall.WUNTRACED, nil)
	require.NoError(p.host.t, err)
	require.True(p.host.t, status.Stopped())
}

func (p *peer) thaw() { require.NoError(p.host.t, p.Process.Signal(syscall.SIGCONT)) }

// roundTrip sends a message to an echoing peer, checks the reply, and returns the reply's route.
func (p *peer) roundTrip(t memtype.Type, seed, size int) string {
	test := p.host.t
	test.Helper()
	want := gputest.Noise(seed, size)
	out, back := ucm.Bytes(want), ucm.Bytes(make([]byte, size))
	if t != memtype.Unknown {
		out, back = gputest.Alloc(test, t, want), gputest.Alloc(test, t, make([]byte, size))
	}
	var route ucp.Route
	require.NoError(test, p.Send(p.host.ctx, tagData, out))
	_, err := p.Recv(p.host.ctx, tagData, ucp.Exact, back, ucp.ReportRoute(&route))
	require.NoError(test, err)
	require.True(test, bytes.Equal(want, gputest.Read(test, back)), "%d bytes came back changed", size)
	return route.Protocol + " " + strings.Join(route.Transports, ",")
}
