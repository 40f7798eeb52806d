package nccl

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weft/weft/coll"
)

// job is a call whose arguments have been checked. Exactly one of transfer and manage is set:
// manage is for every call that is not ordered on a stream.
type job struct {
	comm        *Comm
	parent      *Comm // nil unless the job grows this communicator into comm
	transfer    *transfer
	manage      func(context.Context) error
	createsComm bool // it creates a communicator together with other ranks
	synchronous bool // it must run on the caller's thread, even for a non-blocking communicator
}

// Group is the calls between a thread's outermost ncclGroupStart and ncclGroupEnd.
// The nil Group runs each call at once.
type Group struct{ jobs []job }

func (g *Group) submit(jobs ...job) error {
	if g == nil {
		return start(jobs)
	}
	g.jobs = append(g.jobs, jobs...)
	return nil
}

// End runs the calls.
func (g *Group) End() error { return start(g.jobs) }

var errDropped = badUsage("the communicator was never created, because another call of its group failed")

// Drop runs none of the calls.
func (g *Group) Drop() { failUncreated(g.jobs, errDropped) }

// failUncreated gives err to each communicator of the jobs that is not created and has no error yet.
func failUncreated(jobs []job, err error) {
	for _, j := range jobs {
		j.comm.mu.Lock()
		if j.comm.inner == nil && j.comm.err == nil {
			j.comm.err = err
			j.comm.errReported = true
		}
		j.comm.mu.Unlock()
	}
}

// launch is a group that is running. Aborting any of its communicators cancels the whole launch.
type launch struct {
	comms      []*Comm
	parents    []*Comm // the members of comms that are only the parent of a job; they do not get the launch's error
	background bool
	cancel     context.CancelFunc
	done       chan struct{}
}

// start runs the jobs. They run in the background unless a job is synchronous or has a blocking
// communicator.
func start(jobs []job) error {
	if len(jobs) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	l := &launch{cancel: cancel, done: make(chan struct{})}
	l.background = !slices.ContainsFunc(jobs, func(j job) bool { return j.comm.blocking || j.synchronous })
	for _, j := range jobs {
		err := l.addComm(j.comm)
		if err == nil && j.parent != nil && !slices.ContainsFunc(jobs, func(other job) bool { return other.comm == j.parent }) {
			l.parents = append(l.parents, j.parent)
			err = l.addComm(j.parent)
		}
		if err != nil {
			failUncreated(jobs, errDropped)
			l.finish(nil)
			return err
		}
	}
	if l.background {
		go func() { l.finish(run(ctx, jobs)) }()
		return ErrInProgress
	}
	err := run(ctx, jobs)
	l.finish(err)
	return err
}

func (l *launch) addComm(c *Comm) error {
	if slices.Contains(l.comms, c) {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase == destroyed {
		return phaseErrors[destroyed]
	}
	c.launches = append(c.launches, l)
	l.comms = append(l.comms, c)
	return nil
}

// finish ends the launch. A background launch has no caller to return err to, so finish stores err
// for each communicator's State.
func (l *launch) finish(err error) {
	for _, c := range l.comms {
		c.mu.Lock()
		c.launches = slices.DeleteFunc(c.launches, func(other *launch) bool { return other == l })
		switch {
		case err == nil || slices.Contains(l.parents, c):
		case l.background:
			c.err = cmp.Or(c.err, err)
		default:
			_ = c.reportFailure() // start returns the error to the program
		}
		c.mu.Unlock()
	}
	l.cancel()
	close(l.done)
}

// run runs the jobs. It keeps the order between transfers and management jobs, because ranks may
// group their calls differently.
func run(ctx context.Context, jobs []job) (err error) {
	for len(jobs) > 0 && err == nil {
		transfers := jobs[0].transfer != nil
		n := slices.IndexFunc(jobs, func(j job) bool { return (j.transfer != nil) != transfers })
		if n < 0 {
			n = len(jobs)
		}
		if transfers {
			err = runTransfers(ctx, jobs[:n])
		} else {
			err = runManagement(ctx, jobs[:n])
		}
		jobs = jobs[n:]
	}
	failUncreated(jobs, errDropped)
	return err
}

func runTransfers(ctx context.Context, jobs []job) error {
	for _, j := range jobs {
		if err := j.transfer.prepare(j.comm); err != nil {
			return err
		}
	}
	timeout := jobs[0].comm.timeout
	var (
		group    coll.Group
		requests []coll.Request
	)
	for _, j := range jobs {
		if t := j.transfer; !t.local {
			request := t.kind.post(t, append(t.options, group.OnStream(t.stream)))
			j.comm.track(request)
			if timeout > 0 && t.comm.HasPeerKernels() { // Start then waits for no peer
				requests = append(requests, request)
			}
		}
	}
	if timeout == 0 {
		return group.Start(ctx)
	}
	if requests != nil {
		go failAfter(timeout, requests)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return group.Start(ctx)
}

// failAfter fails the calls that have not ended within timeout.
func failAfter(timeout time.Duration, requests []coll.Request) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for _, r := range requests {
		select {
		case <-r.Done():
		case <-ctx.Done():
			_ = r.Wait(ctx) // the communicator keeps the error
		}
	}
}

// runManagement runs each communicator's jobs in order, and different communicators concurrently.
// Their ranks may be waiting for each other, so the first failure cancels every job that creates a
// communicator.
func runManagement(ctx context.Context, jobs []job) error {
	chains := map[*Comm][]job{}
	for _, j := range jobs {
		c := cmp.Or(j.parent, j.comm)
		chains[c] = append(chains[c], j)
	}
	var (
		all   sync.WaitGroup
		once  sync.Once
		first error
	)
	createCtx, cancelCreate := context.WithCancel(ctx)
	defer cancelCreate()
	for _, chain := range chains {
		all.Go(func() {
			for _, j := range chain {
				ctx := ctx
				if j.createsComm {
					ctx = createCtx
				}
				if err := j.manage(ctx); err != nil {
					once.Do(func() { first = err })
					cancelCreate()
				}
			}
		})
	}
	all.Wait()
	return first
}
