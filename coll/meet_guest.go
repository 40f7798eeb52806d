package coll

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/weft/weft/ucp"
)

// attend is the meeting on every rank but 0.
func (m *meeting) attend(ctx context.Context) (outcome, error) {
	root, err := m.dialRoot(ctx)
	if err != nil {
		return outcome{}, err
	}
	return m.apply(ctx, root)
}

// dialRoot keeps trying, since neither rank 0 nor its host's name need exist yet.
func (m *meeting) dialRoot(ctx context.Context) (*ucp.Endpoint, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		root, err := m.worker.Dial(ctx, m.root)
		_, unresolved := errors.AsType[*net.DNSError](err)
		if err == nil || ctx.Err() == nil && !unresolved && !errors.Is(err, ucp.ErrPeerLost) {
			return root, err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			where := fmt.Sprintf("no answer at %s (%v)", m.root, err)
			if m.meetsOnHost() {
				where = fmt.Sprintf("job %q has none on this host; across hosts, set WEFT_ROOT and WEFT_TOKEN", m.job)
			}
			return nil, fmt.Errorf("%w: %w: %s", ctx.Err(), &RankError{Absent: []int{0}}, where)
		}
	}
}

// apply makes this rank's claim and waits for the outcome. If ctx ends first it
// withdraws the claim, which makes rank 0 say who is missing.
func (m *meeting) apply(ctx context.Context, root *ucp.Endpoint) (outcome, error) {
	patient, cancel := outlive(ctx)
	defer cancel()
	_ = sendJSON(patient, tagJoin, m.own, root) // the receive fails too, or says why this did
	result, err := recvJSON[outcome](ctx, tagJoin, root, m.size*maxClaim)
	if err != nil && ctx.Err() != nil {
		m.own.Withdrawn = &verdict{Finder: m.rank}
		m.own.Withdrawn.setCause(ctx.Err())
		_ = sendJSON(patient, tagJoin, m.own, root)
		result, err = recvJSON[outcome](patient, tagJoin, root, m.size*maxClaim)
	}
	switch {
	case err == nil:
		err = result.err(m.rank)
	case patient.Err() != nil:
		err = &RankError{Silent: []int{0}}
	default:
		err = fmt.Errorf("%w: %w", &RankError{Dead: []int{0}}, err)
	}
	return result, withContextError(ctx, err)
}

// challenge is the meeting on a rank 0 whose address is taken. If a rival has it, that
// one hears of the conflict too.
func (m *meeting) challenge(ctx context.Context, listenErr error) error {
	brief, cancel := context.WithTimeout(ctx, answerTime)
	defer cancel()
	rival, err := m.worker.Dial(brief, m.root)
	if err != nil {
		return listenErr
	}
	_, err = m.apply(ctx, rival)
	if errors.Is(err, ErrMismatch) {
		return err
	}
	return listenErr
}
