//go:build cgo

package cudaipc_test

import (
	"context"
	"encoding/gob"
	"errors"
	"io"
	"log"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

// The test binary, run with this argument, is a process that owns GPU memory.
const ownerArgument = "owner"

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == ownerArgument {
		if err := serve(newPipe(os.Stdin, os.Stdout)); !errors.Is(err, io.EOF) {
			log.Fatal(err)
		}
		return
	}
	gputest.Main(m)
}

// A pipe carries requests between the two processes.
type pipe struct {
	*gob.Decoder
	*gob.Encoder
}

func newPipe(r io.Reader, w io.Writer) pipe { return pipe{gob.NewDecoder(r), gob.NewEncoder(w)} }

// link is a uct.Link on a socket of packets.
type link struct {
	socket   int
	dialer   bool
	received []*os.File
}

func (l *link) Peer() uct.Peer {
	return uct.Peer{Distance: uct.SameHost, SameUser: true, Dialer: l.dialer}
}
func (*link) Socket() (int, error) { return -1, uct.ErrUnsupported }

func (l *link) Exchange(ours uct.Offer) (uct.Offer, error) {
	if err := unix.Sendmsg(l.socket, ours.Data, sys.Rights(ours.Files...), nil, 0); err != nil {
		return uct.Offer{}, err
	}
	data, control := make([]byte, uct.MaxOffer), make([]byte, sys.RightsSpace(uct.MaxOfferFiles))
	n, size, _, _, err := unix.Recvmsg(l.socket, data, control, unix.MSG_CMSG_CLOEXEC)
	l.received = sys.ReceivedFiles(control[:size])
	return uct.Offer{Data: data[:max(n, 0)], Files: l.received}, err
}

func (l *link) connect() (uct.Iface, uct.Domain, error) {
	defer unix.Close(l.socket)
	transport, _ := uct.Lookup("cuda_ipc")
	iface, err := transport.Open(uct.Config{})
	if err != nil {
		return nil, nil, err
	}
	conn, err := iface.Connect(context.Background(), l)
	sys.CloseFiles(l.received...)
	if err != nil {
		return nil, nil, errors.Join(err, iface.Close())
	}
	return iface, conn.(uct.Domain), nil
}

type verb int

const (
	allocate verb = iota // N bytes of noise
	register             // N bytes at Off
	read
	free
	allocateAndRegister // allocate N bytes of noise by How, and return their key
)

type request struct {
	Verb         verb
	How          accel.AllocMethod
	Addr         uintptr
	Off, N, Seed int
}

type reply struct {
	Addr uintptr
	Data []byte
}

func serve(p pipe) error {
	_, domain, err := (&link{socket: 3}).connect()
	allocations := map[uintptr]*ucm.Allocation{}
	for err == nil {
		var r request
		if err := p.Decode(&r); err != nil {
			return err
		}
		var answer reply
		switch a := allocations[r.Addr]; r.Verb {
		case allocate:
			a, err = ucm.Alloc(memtype.CUDA, r.N)
			if err == nil {
				allocations[a.Pointer()], answer.Addr = a, a.Pointer()
				err = ucm.Copy(a.Buffer(), ucm.Bytes(gputest.Noise(r.Seed, r.N)))
			}
		case register:
			var registration uct.Registration
			registration, err = domain.Register(a.Buffer().Sub(r.Off, r.N))
			if err == nil {
				answer.Data, err = registration.AppendKey(nil), registration.Close()
			}
		case read:
			answer.Data = make([]byte, a.Buffer().Len())
			err = ucm.Copy(ucm.Bytes(answer.Data), a.Buffer())
		case allocateAndRegister:
			answer.Data, err = registerAs(domain, r.How, gputest.Noise(r.Seed, r.N))
		case free:
			err = a.Free()
		}
		if err == nil {
			err = p.Encode(answer)
		}
	}
	return err
}

func registerAs(domain uct.Domain, how accel.AllocMethod, content []byte) (key []byte, err error) {
	driver, _ := accel.Open(accel.CUDA)
	addr, _, err := driver.(accel.Allocator).AllocAs(0, how, len(content))
	if err != nil {
		return nil, err
	}
	b := ucm.Pointer(addr, len(content)).As(memtype.CUDA)
	registration, err := domain.Register(b)
	if err != nil {
		return nil, err
	}
	return registration.AppendKey(nil), errors.Join(registration.Close(), ucm.Copy(b, ucm.Bytes(content)))
}

// An owner is the other process, and our connection to it.
type owner struct {
	uct.Domain
	t    testing.TB
	pipe pipe

	exit, disconnect func()
}

func startOwner(t testing.TB, env ...string) *owner {
	gputest.Require(t)
	child := exec.Command("/proc/self/exe", ownerArgument)
	env = append(env, "GORACE=atexit_sleep_ms=0") // or each exit takes a second
	child.Env, child.Stderr = append(os.Environ(), env...), t.Output()
	in, inErr := child.StdinPipe()
	out, outErr := child.StdoutPipe()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	child.ExtraFiles = []*os.File{os.NewFile(uintptr(pair[1]), "link")}
	require.NoError(t, errors.Join(inErr, outErr, child.Start(), child.ExtraFiles[0].Close()))

	o := &owner{t: t, pipe: newPipe(out, in)}
	o.exit = sync.OnceFunc(func() { assert.NoError(t, errors.Join(in.Close(), child.Wait())) })
	t.Cleanup(o.exit)
	iface, domain, err := (&link{socket: pair[0], dialer: true}).connect()
	require.NoError(t, err)
	o.disconnect = sync.OnceFunc(func() { assert.NoError(t, errors.Join(domain.Close(), iface.Close())) })
	t.Cleanup(o.disconnect)
	o.Domain = domain
	return o
}

func (o *owner) ask(r request) (answer reply) {
	o.t.Helper()
	require.NoError(o.t, errors.Join(o.pipe.Encode(r), o.pipe.Decode(&answer)))
	return answer
}

func (o *owner) alloc(seed, n int) uintptr {
	return o.ask(request{Verb: allocate, Seed: seed, N: n}).Addr
}
func (o *owner) read(addr uintptr) []byte { return o.ask(request{Verb: read, Addr: addr}).Data }
func (o *owner) free(addr uintptr)        { o.ask(request{Verb: free, Addr: addr}) }

func (o *owner) key(addr uintptr, off, n int) []byte {
	return o.ask(request{Verb: register, Addr: addr, Off: off, N: n}).Data
}

// keyOfEachKind returns the keys of allocations that hold the noise of seed 1.
func (o *owner) keyOfEachKind(n int) map[string][]byte {
	return map[string][]byte{
		"plain":   o.key(o.alloc(1, n), 0, n),
		"virtual": o.ask(request{Verb: allocateAndRegister, How: accel.VirtualMemory, Seed: 1, N: n}).Data,
		"pooled":  o.ask(request{Verb: allocateAndRegister, How: accel.SharedPool, Seed: 1, N: n}).Data,
	}
}

// withMapped calls use on the memory that key names.
func withMapped(domain uct.Domain, key []byte, use func(ucm.Buffer)) error {
	remote, err := domain.Attach(key)
	if err != nil {
		return err
	}
	b, err := remote.Map()
	if err == nil {
		use(b)
	}
	return errors.Join(err, remote.Close())
}

// fetch returns the memory that key names, and where it was mapped.
func (o *owner) fetch(key []byte) (content []byte, local uintptr) {
	o.t.Helper()
	require.NoError(o.t, withMapped(o, key, func(b ucm.Buffer) { content, local = gputest.Read(o.t, b), b.Pointer() }))
	return content, local
}
