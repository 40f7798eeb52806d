package coll

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/weft/weft/ucp"
)

// joinVersion rises with any change to the messages of Join. Ranks that differ in it cannot join.
const joinVersion = 3

// claim is what a rank tells rank 0. It sends it again to withdraw it.
type claim struct {
	Version int
	Job     string
	// Launch is the launcher's name for a job that has no other, if this rank knows one.
	Launch     string `json:",omitempty"`
	Rank, Size int
	Terms      terms
	Card       card
	Process    string   // to tell rivals apart in an error
	Withdrawn  *verdict `json:",omitempty"`
}

func (c *claim) isOfJob(other claim) bool {
	return c.Job == other.Job && (c.Launch == other.Launch || c.Launch == "" || other.Launch == "")
}

// outcome is rank 0's answer: everybody's card, or what went wrong.
type outcome struct {
	Cards    []card   // by rank
	Conflict string   `json:",omitempty"`
	Verdict  *verdict `json:",omitempty"`
}

// maxClaim bounds a claim, and so each rank's part of an outcome.
const maxClaim = 64 << 10

func (o *outcome) err(rank int) error {
	switch {
	case o.Conflict != "" && o.Verdict != nil:
		return fmt.Errorf("%w: %s; %w", ErrMismatch, o.Conflict, o.Verdict.asError(rank))
	case o.Conflict != "":
		return fmt.Errorf("%w: %s", ErrMismatch, o.Conflict)
	case o.Verdict != nil:
		return o.Verdict.asError(rank)
	}
	return nil
}

// meeting is one rank's part in swapping cards through rank 0.
type meeting struct {
	identity
	own claim
	// worker serves the meeting only, so that callers who turn out not to be
	// members never reach the Comm's.
	worker *ucp.Worker
}

// door is where rank 0 lets the others in.
type door interface {
	Accept(context.Context) (*ucp.Endpoint, error)
	Close() error
}

// meet announces this rank's card, and returns all.
func (o origin) meet(ctx context.Context, own card) ([]card, error) {
	host, _ := os.Hostname() // it only decorates errors
	m := meeting{identity: o.identity, own: claim{
		Version: joinVersion, Job: o.job, Launch: o.launch, Rank: o.rank, Size: o.size, Terms: o.terms,
		Card: own, Process: fmt.Sprintf("pid %d on %s", os.Getpid(), host),
	}}
	var (
		result outcome
		err    error
	)
	if o.config.id != nil {
		result, err = m.byID(ctx, *o.config.id, o.config.worker)
	} else {
		result, err = m.atRoot(ctx, o.config.worker)
	}
	if err == nil && (len(result.Cards) != o.size || result.Cards[o.rank] != own) {
		err = errors.New("rank 0 sent a malformed answer")
	}
	return result.Cards, err
}

// atRoot is the meeting at rank 0's address.
func (m *meeting) atRoot(ctx context.Context, opts []ucp.Option) (_ outcome, err error) {
	if m.meetsOnHost() { // a Unix socket leads to shared memory only, whatever the Comm is to use
		opts = append(slices.Clip(opts), ucp.WithTransports("shm"))
	}
	if m.worker, err = ucp.NewWorker(opts...); err != nil {
		return outcome{}, err
	}
	defer m.worker.Close() // delivers the outcome, and has nothing else to lose

	if m.rank > 0 {
		return m.attend(ctx)
	}
	listener, err := m.worker.Listen(m.listenAddress())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return outcome{}, m.challenge(ctx, err)
	case err != nil:
		return outcome{}, err
	}
	return m.host(ctx, listener)
}
