package coll

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// ID lets ranks on any hosts find each other with no job name, root or token. The
// process of rank 0 makes it, and hands it to the others by its own means. It is good
// for one Join. It holds a secret, so it prints redacted; Encode and ParseID carry it
// as text.
type ID struct{ address ucp.Address }

// unusedIDs has the meeting's worker for each ID that this process has made.
var unusedIDs sync.Map

// NewID returns an ID for which this process must be rank 0. Of the options, it heeds
// WithWorkerOptions. An ID that is never joined keeps a socket open until Discard.
func NewID(opts ...JoinOption) (ID, error) {
	o := origin{config: newJoinConfig(opts)}
	worker, own, err := o.newWorker()
	if err != nil {
		return ID{}, fmt.Errorf("new id: %w", err)
	}
	unusedIDs.Store(own.Address, worker)
	return ParseID(own.Address)
}

// ParseID reads what Encode wrote.
func ParseID(s string) (ID, error) {
	address, err := ucp.ParseAddress(strings.TrimSpace(s))
	if err != nil {
		return ID{}, fmt.Errorf("parse id: %w", err)
	}
	return ID{address}, nil
}

// Encode returns the ID, secret included, as URL-safe text.
func (id ID) Encode() string { return id.address.Encode() }

// String hides the secret.
func (id ID) String() string { return "weft id (redacted)" }

// GoString is String, for the %#v verb.
func (id ID) GoString() string { return id.String() }

// Discard frees an ID that this process has made and not joined.
func (id ID) Discard() error {
	if worker := id.take(); worker != nil {
		return worker.Close()
	}
	return nil
}

func (id ID) take() *ucp.Worker {
	stored, _ := unusedIDs.LoadAndDelete(id.Encode())
	worker, _ := stored.(*ucp.Worker)
	return worker
}

// WithID has the ranks meet by an ID. They still need their rank and size.
func WithID(id ID) JoinOption { return func(c *joinConfig) { c.id = &id } }

var errForeignID = errors.New("rank 0 must be the process that made the ID, and an ID is good for one Join")

// byID is the meeting of ranks that have an ID.
func (m *meeting) byID(ctx context.Context, id ID, opts []ucp.Option) (_ outcome, err error) {
	m.own.Job = "" // knowing the ID is what makes a member
	if m.rank == 0 {
		m.worker = id.take()
		if m.worker == nil {
			return outcome{}, errForeignID
		}
		defer m.worker.Close()
		return m.host(ctx, knocker{m.worker})
	}
	if m.worker, err = ucp.NewWorker(opts...); err != nil {
		return outcome{}, err
	}
	defer m.worker.Close()
	root, err := m.worker.Connect(ctx, id.address)
	if err == nil {
		err = root.Send(ctx, tagKnock, ucm.Bytes(nil))
	}
	if errors.Is(err, ucp.ErrPeerLost) {
		return outcome{}, fmt.Errorf("%w, or the ID has been used: %w", &RankError{Dead: []int{0}}, err)
	} else if err != nil {
		return outcome{}, err
	}
	return m.apply(ctx, root)
}

// knocker is a door at which callers connect and then knock.
type knocker struct{ worker *ucp.Worker }

func (k knocker) Accept(ctx context.Context) (*ucp.Endpoint, error) {
	status, err := k.worker.Recv(ctx, tagKnock, ucp.Exact, ucm.Bytes(nil))
	return status.From, err
}

func (knocker) Close() error { return nil }
