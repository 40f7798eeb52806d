package ucp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/internal/wireup"
	"github.com/weft/weft/ucp/internal/claim"
	"github.com/weft/weft/uct"
)

// After the handshake, the dialer introduces itself and the acceptor does too, or
// refuses. Then they connect each transport that both have, in the dialer's order,
// unless the connection is to be a socket. Last, the dialer commits; see wireup's
// commit.go. Until install, nobody else can see the endpoint, so it needs no lock.

// uncommitted is a connection that is set up, and that either side may still give up.
type uncommitted struct {
	w    *Worker
	link *wireup.Link
	e    *Endpoint // nil for a socket
}

// call reaches a listener, and returns once that waits for the commit. The caller
// closes the result's link. It runs without the lock.
func (w *Worker) call(ctx context.Context, candidates []string, c wireup.Credentials, p purpose) (uncommitted, error) {
	if err := w.checkRoomUnlocked(); err != nil {
		return uncommitted{}, ownError{err}
	}
	for {
		link, err := w.admission.network.Reach(ctx, candidates, c)
		if err != nil {
			return uncommitted{}, err
		}
		u, err := w.establishDialed(ctx, link, p)
		if err == nil {
			return u, nil
		}
		_ = link.Close()
		if !errors.Is(err, wireup.ErrBusy) { // it was crowded out just as its handshake ended
			return uncommitted{}, err
		}
	}
}

func (w *Worker) checkRoomUnlocked() error {
	w.lock()
	defer w.unlock()
	return w.checkRoom()
}

// establishDialed is the dialer's side. It runs without the lock.
func (w *Worker) establishDialed(ctx context.Context, link *wireup.Link, p purpose) (uncommitted, error) {
	u := uncommitted{w: w, link: link}
	ours := w.hello(link, p)
	_ = ours.send(link) // if the peer has hung up, what it sent last says why
	theirs, err := receiveHello(link)
	switch {
	case err != nil:
		return u, err
	case !theirs.socket:
		u.e, err = w.establish(ctx, link, theirs, ours.transports)
	case !ours.socket || !w.suitsSocket(link, theirs):
		err = wireup.ErrNotWeft
	}
	if err != nil {
		return u, link.Explain(err)
	}
	if err := link.AwaitReady(); err != nil {
		w.lock()
		defer w.unlock()
		return u, u.abandon(err)
	}
	return u, nil
}

// commit makes the dialer's connection final, and installs it. It runs with the lock,
// and lets go of it while it writes.
func (u uncommitted) commit() (connection, error) {
	w := u.w
	if err := w.reserve(); err != nil {
		return connection{}, u.abandon(ownError{err})
	}
	w.unlock()
	err := u.link.Commit()
	w.lock()
	if err != nil {
		w.unreserve()
		return connection{}, u.abandon(err)
	}
	return u.install()
}

// establishAccepted is the acceptor's side, once it has decided to go ahead. ctx bounds
// the setting up, and life the wait for the commit. It runs with the lock, and lets go
// of it while it waits.
func (w *Worker) establishAccepted(ctx, life context.Context, link *wireup.Link, theirs peerHello, socket bool) (connection, error) {
	if err := w.reserve(); err != nil {
		return connection{}, err
	}
	u := uncommitted{w: w, link: link}
	w.unlock()
	err := w.hello(link, purpose{socket: socket}).send(link)
	if err == nil && !socket {
		u.e, err = w.establish(ctx, link, theirs, theirs.transports)
	}
	if err == nil {
		err = link.AwaitCommit(life)
	}
	w.lock()
	if err != nil {
		w.unreserve()
		return connection{}, u.abandon(err)
	}
	return u.install()
}

// install uses the place that reserve has made. It runs with the lock.
func (u uncommitted) install() (connection, error) {
	if u.e == nil {
		s, err := u.w.installSocket(u.link)
		return connection{socket: s}, err
	}
	u.w.unreserve() // The worker's endpoints are counted by themselves.
	if err := u.e.install(); err != nil {
		return connection{}, err
	}
	return connection{e: u.e}, nil
}

// abandon closes the endpoint's lanes, and returns cause. It runs with the lock.
func (u uncommitted) abandon(cause error) error {
	if u.e == nil {
		return cause
	}
	return errors.Join(cause, u.e.path.closeLanes())
}

func (w *Worker) newEndpoint(peer PeerInfo, peerRoom credit) *Endpoint {
	e := &Endpoint{
		w: w, peer: peer, slot: -1,
		tx:        outbox{peerMaxWindow: peerRoom},
		initiator: initiator{remotes: map[uint64]*Remote{}},
		target:    target{attachments: map[uint64]*attachment{}},
		path:      path{local: w, distance: peer.Distance, peerBytes: peerRoom.bytes, pidfd: -1},
		life:      lifecycle{done: make(chan struct{}), refs: 1},
	}
	return e
}

func (w *Worker) establish(ctx context.Context, link *wireup.Link, theirs peerHello, order []string) (*Endpoint, error) {
	peer := link.Peer()
	trusted := peer.SameUser && theirs.trusts
	e := w.newEndpoint(PeerInfo{theirs.worker.String(), peer.Distance, peer.SameUser, peer.PID, link.RemoteAddr()}, theirs.room)
	e.path.issuesCopies = !peer.Dialer
	e.tcp = link.Addrs()

	candidates := slices.Clone(w.transports.all)
	slices.SortStableFunc(candidates, func(a, b *transport) int { return slices.Index(order, a.Name) - slices.Index(order, b.Name) })
	for _, t := range candidates {
		err := cmp.Or(w.admission.checkEncryption(t), e.path.ruleOut(t, trusted))
		if err == nil && !slices.Contains(theirs.transports, t.Name) {
			err = errors.New("the peer does not have it")
		}
		if err == nil {
			err = e.path.connectLane(t, func() (uct.Conn, error) { return link.Connect(ctx, t.iface) })
		}
		if err != nil {
			e.path.missing = append(e.path.missing, missingLane{t, err})
		}
	}

	err := link.Err()
	switch {
	case err != nil:
	case e.path.messageLane == nil:
		err = e.path.noMessageLane()
	case trusted:
		err = e.path.shareClaims(link)
	default:
		e.path.noZcopy = errUntrusted
		if peer.PID != 0 {
			e.path.pidfd, _ = unix.PidfdOpen(peer.PID, 0) // -1 without; the socket tells of most exits
		}
	}
	if err != nil {
		return nil, errors.Join(err, e.discard())
	}
	return e, nil
}

// connectError marks a transport that should have worked.
type connectError struct{ error }

func (p *path) connectLane(t *transport, connect func() (uct.Conn, error)) error {
	conn, err := connect()
	if err != nil {
		return connectError{err}
	}
	p.addLane(t, conn)
	return nil
}

func (p *path) noMessageLane() error {
	var reasons []string
	for _, m := range p.missing {
		if failure, ok := errors.AsType[connectError](m.why); ok && wireup.OutOfDescriptors(failure.error) {
			return failure.error // which may pass, unlike what ErrUnsupported stands for
		}
		if m.Err != nil || m.Attrs.Abilities.Has(uct.Messages) && m.Attrs.Reach != uct.SameWorker {
			reasons = append(reasons, fmt.Sprintf("%s: %v", m.Name, m.why))
		}
	}
	return fmt.Errorf("%w: no transport carries messages to this peer (%s)", ErrUnsupported, strings.Join(reasons, "; "))
}

// shareClaims swaps claim tables and pidfds. Each side sends its own pidfd, which
// names it in any PID namespace and cannot be mistaken for a later process.
func (p *path) shareClaims(link *wireup.Link) error {
	var offer uct.Offer
	if pidfd, err := unix.PidfdOpen(os.Getpid(), 0); err == nil {
		offer.Files = append(offer.Files, os.NewFile(uintptr(pidfd), "pidfd"))
	}
	offer.Data = wire.Writer{}.Bool(len(offer.Files) > 0)
	file, ours, err := shmem.Create("weft-claims", claim.Size)
	if err == nil {
		offer.Files = append(offer.Files, file)
	}
	defer func() {
		if p.claims == nil {
			_ = shmem.Unmap(ours)
		}
	}()
	defer sys.CloseFiles(offer.Files...)

	theirs, exchangeErr := link.Exchange(offer)
	if exchangeErr != nil {
		return exchangeErr
	}
	if in := wire.NewReader(theirs.Data); in.Bool() && len(theirs.Files) > 0 {
		p.pidfd, exchangeErr = sys.Dup(theirs.Files[0].Fd())
		if exchangeErr != nil {
			return exchangeErr
		}
		theirs.Files = theirs.Files[1:]
	} else {
		p.noPut = errors.New("without a pidfd, a peer that died while writing could not be told from a frozen one")
	}
	if err != nil || len(theirs.Files) == 0 {
		p.noZcopy = errors.New("one side cannot make shared memory for claims")
		return nil
	}
	theirMemory, err := shmem.Map(theirs.Files[0], claim.Size)
	if err != nil {
		return err
	}
	p.claims = claim.NewTable(ours, theirMemory, func(mem []byte) { _ = shmem.Unmap(mem) })
	return nil
}

// discard closes the lanes of an endpoint that was never installed.
func (e *Endpoint) discard() error {
	e.w.lock()
	defer e.w.unlock()
	return e.path.closeLanes()
}

// connectSelf makes the endpoint from w to itself. It runs with the lock.
func (w *Worker) connectSelf(ctx context.Context) (*Endpoint, error) {
	if err := w.checkRoom(); err != nil {
		return nil, ownError{err}
	}
	e := w.newEndpoint(PeerInfo{Worker: w.id.String(), Distance: uct.SameWorker, SameUser: true, PID: os.Getpid()}, w.maxWindow())
	for _, t := range w.transports.all {
		err := e.path.ruleOut(t, true)
		if err == nil {
			err = e.path.connectLane(t, func() (uct.Conn, error) { return t.iface.Connect(ctx, wireup.Loopback) })
		}
		if err != nil {
			e.path.missing = append(e.path.missing, missingLane{t, err})
		}
	}
	if e.path.messageLane == nil {
		return nil, errors.Join(e.path.noMessageLane(), e.path.closeLanes())
	}
	memory := make([]byte, claim.Size)
	e.path.claims = claim.NewTable(memory, memory, func([]byte) {})
	return e, e.install()
}

// install starts driving the endpoint, or closes its lanes. It runs with the lock.
func (e *Endpoint) install() (err error) {
	w := e.w
	var ok bool
	e.messenger, ok = e.path.messageLane.conn.(uct.Messenger)
	switch {
	case !ok:
		err = fmt.Errorf("transport %s claims to carry messages, but is no uct.Messenger", e.path.messageLane.name)
	case w.closed:
		err = errWorkerClosed
	case e.messenger.FD() >= 0:
		err = w.poller.Watch(e.messenger.FD(), e.notify)
	}
	if err != nil {
		return errors.Join(err, e.path.closeLanes())
	}
	if e.path.pidfd >= 0 {
		_ = w.poller.Watch(e.path.pidfd, e.notifyExit) // failing that, the socket tells of most exits
	}
	e.limits = e.path.findEagerOnlyLimits()
	e.pollIsSyscall = e.path.messageLane.attrs.Message.Overhead >= syscallOverhead
	e.initCounterRefs()
	w.endpoints[e] = struct{}{}
	w.refs++
	e.sendQueue, _ = e.messenger.(uct.SendQueue)
	e.grantFirstWindows()

	for _, m := range e.path.missing {
		if _, unexpected := errors.AsType[connectError](m.why); unexpected {
			w.warnOnce("a transport cannot reach a peer, so slower ones are used", m.Name, e, m.why)
		}
	}
	w.log.Debug("weft: endpoint is up", "peer", e.peer.String(), "messages", e.path.messageLane.name, "lanes", len(e.path.lanes))
	return nil
}
