package coll

import (
	"cmp"
	"context"
	"sync"

	"github.com/weft/weft/internal/accel"
)

// OnStream orders a call on a GPU stream: it touches its buffers after the work that is
// queued there, and ends before the work queued later begins. Each rank chooses for itself.
//
// A default stream is that of the calling thread's current context, as in [ucp.OnStream].
//
// A blocking call has ended when it returns. A Post form returns once the call has its
// place on the stream. For that it may wait for peers to make the call, so sends and
// receives that depend on each other, and the calls of several ranks from one goroutine,
// belong in a [Group]. Outside one, a collective whose peers are half a second late is
// staged through the host. Nobody has to wait for the Request. A call that fails lets its stream
// go on, and shows in Wait and in [Comm.Err].
func OnStream(s uintptr) CallOption { return CallOption{streamed: true, stream: s} }

// ordering is what OnStream says of a call.
type ordering struct {
	stream    uintptr
	bound     *appStream // the default stream that the handle named to the caller
	turn      *turn      // on that stream, if the host carries the call out
	streamed  bool
	declined  bool // the GPUs have been offered the call, and do not take it
	grouped   bool // and no Post form has taken it to its Group
	unwatched bool // it is posted outside a Group, so no context can end a wait for peers
}

// Group collects posted calls, of any Comms and streams, that must not wait for one
// another. The zero Group is empty. It is for one goroutine at a time.
type Group struct{ calls []streamCall }

// OnStream is [OnStream] for a Post form, which then only adds its call to g. The call
// is made by Start, and its Request cannot end before.
func (g *Group) OnStream(s uintptr) CallOption {
	return CallOption{streamed: true, stream: s, group: g}
}

// streamCall is a posted call with OnStream. All calls of a group take each of these
// steps before any takes the next.
type streamCall interface {
	// begin does not wait.
	begin()
	// place starts the call, and may wait for peers to make theirs.
	place()
	// hold keeps the stream from passing a call that the host carries out.
	hold()

	// sequence is the Comm in whose order the call is placed, or nil if it keeps its own.
	sequence() *Comm
	handle() *request
	arguments() *call
}

func (c *Comm) postOnStream(s streamCall, opts []CallOption) Request {
	c.bindStream(s.arguments())
	for i := range opts {
		if g := opts[i].group; g != nil {
			s.arguments().grouped = false
			g.calls = append(g.calls, s)
			return Request{s.handle()}
		}
	}
	s.arguments().unwatched = true
	s.begin()
	s.place()
	s.hold()
	return Request{s.handle()}
}

// Start makes the group's calls, and returns when each has its place on its stream, or
// has failed. The collectives of one Comm keep their order, and all else runs side by
// side. If ctx ends before that, the calls fail as in [Request.Wait]. The error is the
// first of the calls that have failed so far. g is then empty.
func (g *Group) Start(ctx context.Context) (err error) {
	calls := g.calls
	g.calls = nil
	if len(calls) == 0 {
		return nil
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, func() {
			for _, s := range calls {
				Request{s.handle()}.stop(ctx.Err())
			}
		})()
	}
	chains := chainsOf(calls)
	for _, s := range calls {
		if k := s.arguments(); len(chains) > 1 && k.stream == accel.PerThreadStream {
			k.takeTurn() // to another goroutine it is another stream, so the host takes the call
		}
		s.begin()
	}
	placeSideBySide(chains)
	for _, letters := range [...]bool{true, false} { // their copies may not pass a collective's wait
		for _, s := range calls {
			if (s.sequence() == nil) == letters {
				s.hold()
			}
		}
	}
	for _, s := range calls {
		if r := s.handle(); (Request{r}).Test() {
			err = cmp.Or(err, r.err)
		}
	}
	return err
}

// callChain is calls that are placed one after another.
type callChain []streamCall

func (c callChain) place() {
	for _, s := range c {
		s.place()
	}
}

func placeSideBySide(chains []callChain) {
	if len(chains) > 1 {
		var others sync.WaitGroup
		for _, chain := range chains[1:] {
			others.Go(chain.place)
		}
		defer others.Wait()
	}
	chains[0].place()
}

func chainsOf(calls []streamCall) (chains []callChain) {
	if len(calls) == 1 {
		return []callChain{calls}
	}
	index := map[*Comm]int{}
	for _, s := range calls {
		i, known := index[s.sequence()]
		if !known || s.sequence() == nil {
			i, chains = len(chains), append(chains, nil)
			index[s.sequence()] = i
		}
		chains[i] = append(chains[i], s)
	}
	return chains
}
