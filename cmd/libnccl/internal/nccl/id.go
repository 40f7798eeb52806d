package nccl

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/weft/weft/coll"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// ID is ncclUniqueId: a checksum, and the address of a desk in the process that made it.
//
// A coll.ID may be longer than this, and rank 0 must make it, where any process may make
// NCCL's. So rank 0 leaves its coll.ID at the desk, and every rank fetches it from there.
type ID [128]byte

const (
	tagDesk     ucp.Tag = 1
	longestNote         = 8 << 10
)

// desks has, by ID, the function that closes each desk that is open in this process.
var desks sync.Map

// NewID opens a desk, which closes when it has served every rank.
func NewID() (ID, error) {
	options, err := readEnvironment()
	if err != nil {
		return ID{}, err
	}
	return options.newID()
}

func (o options) newID() (id ID, _ error) {
	worker, err := ucp.NewWorker(o.worker...)
	if err != nil {
		return ID{}, err
	}
	if id, err = idOf(worker); err != nil {
		return ID{}, errors.Join(err, worker.Close())
	}
	ctx, cancel := context.WithCancel(context.Background())
	desks.Store(id, cancel)
	go func() {
		serve(ctx, worker)
		id.discard()
		_ = worker.Close() // a rank that gets no answer says so
	}()
	return id, nil
}

// discard closes the desk, if it is in this process.
func (id ID) discard() {
	if cancel, ok := desks.LoadAndDelete(id); ok {
		cancel.(context.CancelFunc)()
	}
}

func idOf(worker *ucp.Worker) (id ID, _ error) {
	address, err := worker.Address()
	if err != nil {
		return id, err
	}
	parsed, err := wireup.ParseAddress(address.Encode())
	if err != nil {
		return id, err
	}
	packed, err := parsed.Pack(len(id) - crc32.Size)
	copy(id[crc32.Size:], packed)
	binary.LittleEndian.PutUint32(id[:], crc32.ChecksumIEEE(id[crc32.Size:]))
	return id, err
}

func (id ID) address() (ucp.Address, error) {
	parsed, err := wireup.Unpack(id[crc32.Size:])
	if err != nil || binary.LittleEndian.Uint32(id[:]) != crc32.ChecksumIEEE(id[crc32.Size:]) {
		return ucp.Address{}, badArgument("the unique id is damaged, or is not from Weft's ncclGetUniqueId: every rank must load the same library")
	}
	return ucp.ParseAddress(parsed.Encode())
}

// serve takes a note from each rank. Rank 0's holds the size and the coll.ID, and is the answer to all.
func serve(ctx context.Context, worker *ucp.Worker) {
	var (
		note    = make([]byte, longestNote)
		answer  []byte
		waiting []*ucp.Endpoint
	)
	for left := 1; left > 0; {
		status, err := worker.Recv(ctx, tagDesk, ucp.Exact, ucm.Bytes(note))
		if ctx.Err() != nil {
			return
		} else if err != nil {
			continue // that caller is lost
		}
		switch r := wire.NewReader(note[:status.Len]); {
		case !r.More():
		case answer == nil:
			left, answer = r.Int(), append([]byte{}, r.Rest()...)
		default:
			left++ // a second rank 0 takes nobody's place
		}
		waiting = append(waiting, status.From)
		if answer == nil {
			continue
		}
		for _, rank := range waiting {
			_ = rank.Send(ctx, tagDesk, ucm.Bytes(answer)) // one that has gone is missed at the meeting
		}
		left, waiting = left-len(waiting), nil
	}
}

// join makes the communicator of the ranks that have this desk's address.
func (o options) join(ctx context.Context, desk ucp.Address, rank, size int) (*coll.Comm, error) {
	joining := o.joining()
	var (
		note wire.Writer
		own  coll.ID
		err  error
	)
	if rank == 0 {
		if own, err = coll.NewID(joining...); err != nil {
			return nil, err
		}
		defer func() { _ = own.Discard() }() // if Join has not taken it; it has no peers to report
		note = note.Int(size).Fixed([]byte(own.Encode()))
	}
	id, err := o.fetch(ctx, desk, note)
	if errors.Is(err, ucp.ErrPeerLost) {
		err = fmt.Errorf("the process that made the unique id has exited or is out of reach, or the id has been used: %w", err)
	} else if err == nil && rank == 0 && id != own {
		err = fmt.Errorf("%w: rank 0 is claimed twice", coll.ErrMismatch)
	}
	if err != nil {
		return nil, fmt.Errorf("join as rank %d of %d: %w", rank, size, err)
	}
	return coll.Join(ctx, append(joining, coll.WithID(id), coll.WithRank(rank, size))...)
}

func (o options) fetch(ctx context.Context, desk ucp.Address, note []byte) (coll.ID, error) {
	worker, err := ucp.NewWorker(o.worker...)
	if err != nil {
		return coll.ID{}, err
	}
	defer worker.Close() // it has nothing left to deliver
	e, err := worker.Connect(ctx, desk)
	if err == nil {
		err = e.Send(ctx, tagDesk, ucm.Bytes(note))
	}
	var status ucp.Status
	answer := make([]byte, longestNote)
	if err == nil {
		status, err = e.Recv(ctx, tagDesk, ucp.Exact, ucm.Bytes(answer))
	}
	if errors.Is(err, io.EOF) {
		err = ucp.ErrPeerLost
	}
	if err != nil {
		return coll.ID{}, err
	}
	return coll.ParseID(string(answer[:status.Len]))
}
