// Package shm is the shared-memory transport. Importing it registers it, as
// package ucp does.
//
// Each side writes one ring, in a sealed memfd; see package ring for the layout. A socket pair wakes a
// sleeping peer, shows that the peer is gone, and passes the descriptors of memory from ucm.Alloc so
// that the peer can map it. The two sides connect with one exchange:
//
//	dialer   -> acceptor   the dialer's ring
//	acceptor -> dialer     the acceptor's ring, and one end of the socket pair
package shm

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/internal/mapped"
	"github.com/weft/weft/uct/internal/ring"
)

func init() {
	uct.Register(uct.Transport{Name: "shm", Summary: "shared-memory rings; maps memory from ucm.Alloc", Open: open})
}

type iface struct{}

func open(uct.Config) (uct.Iface, error) {
	// Detect a sandbox that forbids memfds now, before wire-up selects this transport.
	file, mem, err := shmem.Create("weft-probe", 1)
	if err != nil {
		return nil, err
	}
	return iface{}, errors.Join(shmem.Unmap(mem), file.Close())
}

func (iface) Attrs() uct.Attrs {
	return uct.Attrs{
		Abilities: uct.Messages | mapped.Abilities,
		Reach:     uct.SameHost,
		MaxShort:  ring.MaxInline,
		MaxCopy:   ring.MaxPayload,
		Memory:    []ucm.Class{{Type: memtype.Host, Shared: true}},
		Message:   uct.Cost{Latency: 250 * time.Nanosecond, Overhead: 30 * time.Nanosecond, Bandwidth: 11e9},
		Access:    uct.Cost{Overhead: 300 * time.Nanosecond, Bandwidth: 30e9},
	}
}

func (iface) Close() error { return nil }

func (iface) Connect(_ context.Context, link uct.Link) (uct.Conn, error) {
	c := &conn{socket: -1, segments: newSegments(link.Peer().SameUser)}
	if err := c.connect(link); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	c.Writer = ring.NewWriter(c.outMem)
	c.Reader = ring.NewReader(c.inMem, c.ringDoorbell)
	c.SetReplyWriter(&c.Writer)
	return c, nil
}

// connect exchanges rings with the peer. The accepting side makes the socket pair.
func (c *conn) connect(link uct.Link) error {
	ringFile, outMem, err := shmem.Create("weft-ring", ring.Size)
	if err != nil {
		return err
	}
	defer sys.CloseFiles(ringFile)
	c.outMem = outMem

	ours := uct.Offer{Files: []*os.File{ringFile}}
	wantFiles := 2
	if !link.Peer().Dialer {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("socketpair", err)
		}
		theirEnd := os.NewFile(uintptr(pair[1]), "weft-doorbell")
		defer sys.CloseFiles(theirEnd)
		c.socket = pair[0]
		ours.Files = append(ours.Files, theirEnd)
		wantFiles = 1
	}

	theirs, err := link.Exchange(ours)
	if err != nil {
		return err
	}
	if len(theirs.Files) != wantFiles {
		return errors.New("the peer's ring did not arrive")
	}
	c.inMem, err = shmem.Map(theirs.Files[0], ring.Size)
	if err != nil || !link.Peer().Dialer {
		return err
	}
	socket := theirs.Files[1].Fd()
	if kind, err := unix.GetsockoptInt(int(socket), unix.SOL_SOCKET, unix.SO_TYPE); err != nil || kind != unix.SOCK_SEQPACKET {
		return errors.New("the peer's doorbell is not a socket")
	}
	c.socket, err = sys.Dup(socket)
	return err
}
