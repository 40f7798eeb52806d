package coll

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucp"
)

// Join makes a Comm with the other ranks of the job, which may start in any
// order. Rank and size come from the options, else from WEFT_RANK and WEFT_SIZE,
// else from mpirun, srun, torchrun or a Kubernetes indexed Job. Ranks on one host also
// need a name for their job, from the launcher or from WEFT_JOB; across hosts they need
// WEFT_ROOT and WEFT_TOKEN. An [ID] takes the place of these three.
//
// If ctx ends first, a [RankError] lists who is missing. Ranks that claim the
// same number, or differ in size or in a setting that picks algorithms, get
// [ErrMismatch]. A job may Join again once the previous Join has returned.
func Join(ctx context.Context, opts ...JoinOption) (*Comm, error) {
	o, err := newOrigin(newJoinConfig(opts))
	if err != nil {
		return nil, fmt.Errorf("join: %w", err)
	}
	c, err := o.join(ctx)
	if err != nil {
		return nil, fmt.Errorf("join as rank %d of %d: %w", o.rank, o.size, err)
	}
	return c, nil
}

// JoinLocal makes all n ranks of a Comm in this process. Each needs a goroutine of its
// own for blocking calls, or one goroutine can post on all, with a [Group] for calls on streams.
func JoinLocal(ctx context.Context, n int, opts ...JoinOption) ([]*Comm, error) {
	if n < 1 || n > settings.MaxRanks {
		return nil, fmt.Errorf("join: a Comm cannot have %d ranks", n)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		job   = WithJob(randomName())
		comms = make([]*Comm, n)
		ended = make(chan error)
		first error
	)
	for rank := range comms {
		go func() {
			var err error
			comms[rank], err = Join(ctx, slices.Concat([]JoinOption{job, onThisHost}, opts, []JoinOption{WithRank(rank, n)})...)
			ended <- err
		}()
	}
	for range comms {
		if err := <-ended; err != nil && first == nil {
			first = err
			cancel()
		}
	}
	if first == nil {
		return comms, nil
	}
	for _, c := range comms {
		if c != nil {
			first = errors.Join(first, c.Abort())
		}
	}
	return nil, first
}

// origin is how a process came to its first Comm. Those made from that one inherit it.
type origin struct {
	identity
	terms
	launch string // see claim.Launch
	config joinConfig
	host   string        // empty outside tests
	spin   time.Duration // the worker's
	log    *slog.Logger  // the worker's

	gpuDriver string
}

// terms are the settings on which ranks must agree.
type terms struct {
	Algorithm    string
	Reproducible bool
	GPUDriver    string // noDriver also stands for autoDriver, which older builds lack
}

func termsOf(values settings.CollValues) terms {
	t := terms{values.Algorithm, values.Reproducible, values.GPUDriver}
	if t.GPUDriver == autoDriver {
		t.GPUDriver = noDriver
	}
	return t
}

func (t terms) String() string {
	if t.GPUDriver == noDriver {
		t.GPUDriver = autoDriver + " or " + noDriver
	}
	return fmt.Sprintf("%s=%q, %s=%t and %s=%s", settings.Algorithm, t.Algorithm, settings.Reproducible, t.Reproducible, settings.GPUDriver, t.GPUDriver)
}

func newOrigin(config joinConfig) (origin, error) {
	values, err := settings.Load(config.overrides)
	if err != nil {
		return origin{}, err
	}
	id, err := findIdentity(values, config)
	if err != nil {
		return origin{}, err
	}
	o := origin{
		identity: id, terms: termsOf(values.CollValues), gpuDriver: values.GPUDriver, config: config, host: config.host(id.rank),
	}
	if id.job == "" && config.id == nil {
		o.launch = id.launcherJob()
	}
	return o, nil
}

func (o origin) join(ctx context.Context) (*Comm, error) {
	worker, own, err := o.newWorker()
	if err != nil {
		return nil, err
	}
	o.log, o.spin = ucphook.Logger(worker), ucphook.Spin(worker)
	cards := []card{own}
	if o.size > 1 || o.config.id != nil {
		if cards, err = o.meet(ctx, own); err != nil {
			_ = worker.Close() // it has no peers to report
			return nil, err
		}
	}
	return o.found(ctx, worker, o.rank, cards)
}

// found makes a Comm of the ranks that have these cards. It takes over the worker.
func (o origin) found(ctx context.Context, worker *ucp.Worker, rank int, cards []card) (*Comm, error) {
	c := newComm(worker, o, rank, cards)
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// setUp connects to the partners of a relayed exchange, finds the ranks of this host
// through that, and connects to them. It ends with an agreement, so nobody goes on, and
// perhaps closes, while another rank still connects.
func (r *runner) setUp() {
	ctx, cancel := r.c.hope.within(r.ctx)
	defer cancel()
	t := r.everyone
	var partners []int
	for distance := 1; distance < t.size(); distance *= 2 {
		partners = append(partners, t.at(t.me+distance), t.at(t.me-distance))
	}
	r.connectTo(ctx, partners)
	r.findHosts(ctx)
	r.connectTo(ctx, r.host.ranks)
	if r.ok() {
		r.setUpBoard()
	}
	r.setUpWitness()
	r.agree()
}

// connectTo connects to those of the ranks that are not this one.
func (r *runner) connectTo(ctx context.Context, ranks []int) {
	if !r.ok() {
		return
	}
	me := r.c.rank
	others := slices.Compact(slices.Sorted(slices.Values(ranks)))
	others = slices.DeleteFunc(others, func(rank int) bool { return rank == me })
	// Each starts with the rank after itself, so that not all call on one at once.
	after, _ := slices.BinarySearch(others, me)
	others = slices.Concat(others[after:], others[:after])
	for i, err := range r.c.reachAll(ctx, others) {
		if err != nil {
			r.fail(&transferError{r.c.members[others[i]], err})
		}
	}
}
