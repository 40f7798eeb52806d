package coll

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/weft/weft/coll/internal/bootstrap"
	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu"
	"github.com/weft/weft/coll/internal/gpu/proxy"
	"github.com/weft/weft/coll/internal/p2p"
	"github.com/weft/weft/internal/diag/commlog"
	"github.com/weft/weft/internal/shmem"
	"github.com/weft/weft/ucp"
)

// This package has the public API, the order of calls, and the choice of backend. The packages
// in coll/internal do the rest. Each imports only packages that are above it in this list:
//
//	op, tags, vote  a call and its signature; the tags of messages; the vote of Shrink
//	fault           connections to the other ranks, and failures
//	bootstrap       launchers, and the exchange of addresses in Join
//	shm             the exchange in shared memory within a host
//	step            the steps and messages of the running collective
//	host            the backend for the CPU, with all its algorithms
//	gpu             devices, semaphores, and the watchdog for kernels
//	gpu/shared      the backend for kernels among the ranks of a host
//	gpu/staged      the backend for calls on GPU streams that the host carries out
//	gpu/multihost   the backend for kernels on several hosts
//	gpu/peer        the backend for kernels that wait for each other on the GPUs of a host
//	gpu/proxy       calls on streams that the host carries out on pinned memory
//	p2p             sends, receives, puts and signals

// Comm is one rank's membership in a group. Any goroutine may use it, but
// collectives match in call order, so a blocking one is refused while another runs.
type Comm struct {
	config *commConfig
	// peerInfos is by rank. The addresses in it are secrets, and fmt does not follow this pointer.
	peerInfos            *[]bootstrap.PeerInfo
	localRank            int // set by call 0
	origin               origin
	hasRanksInOneProcess bool // another rank runs in this process

	monitor  *fault.Monitor // has the connections, and knows of failures
	queue    callQueue      // puts collectives in order
	executor executor       // runs one collective at a time
	p2p      *p2p.Queues    // puts sends and receives in order
	oneSided oneSidedState
	graphs   graphState
	proxy    gpu.Lazy[proxy.Proxy]
	shrink   shrinkState
	lobby    *bootstrap.Lobby // of Newcomers, on rank 0; it belongs to the running collective, and then to Close

	witnessMemory []byte // mapped only if the ranks have no other shared memory
	closeOnce     func() error
}

// newComm takes over the worker. setUp must follow.
func newComm(worker *ucp.Worker, config *commConfig, rank int, infos []bootstrap.PeerInfo) *Comm {
	c := &Comm{config: config, peerInfos: &infos}
	c.monitor = fault.NewMonitor(worker, rank, bootstrap.Peers(infos, rank), c.queue.recorder.describe)
	sum := sha256.Sum256([]byte(infos[0].Address))
	c.monitor.Hash = binary.BigEndian.Uint64(sum[:])
	c.monitor.HoldStreams(config.streamHold)
	c.monitor.WatchSlowCalls(config.slowCall)
	c.executor.init(c.monitor, config)
	c.p2p = p2p.NewQueues(c.monitor, c.executor.kernels, c.executor.peer)
	c.oneSided.queues = p2p.NewQueues(c.monitor, c.executor.kernels, c.executor.peer)
	c.graphs.transfers = p2p.NewGraphQueues(c.monitor)
	c.hasRanksInOneProcess = c.monitor.HasOtherRankInProcess()
	c.queue.comm = c
	c.closeOnce = sync.OnceValue(c.close)
	c.queue.monitor = c.monitor
	c.queue.executor = &c.executor
	c.queue.log = commlog.Open(fmt.Sprintf("%08x", c.Hash()>>32), rank, c.describe)
	return c
}

// Rank returns this member's number, from 0 to Size-1.
func (c *Comm) Rank() int { return c.monitor.Rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return len(*c.peerInfos) }

// String gives the rank and the size. It keeps package fmt from printing the ranks' addresses,
// which are secrets, and from reading shared memory that Close has unmapped.
func (c *Comm) String() string { return fmt.Sprintf("weft rank %d of %d", c.Rank(), c.Size()) }

// GoString is String, for the %#v verb.
func (c *Comm) GoString() string { return c.String() }

// LocalRank returns the number of lower ranks on this machine, in any container.
func (c *Comm) LocalRank() int { return c.localRank }

// Hosts returns the ranks of each host in ascending order, with the hosts ordered by their first
// rank. The ranks of a host can share memory.
func (c *Comm) Hosts() (hosts [][]int) {
	for _, ranks := range c.executor.runner.Layout.Hosts {
		hosts = append(hosts, slices.Clone(ranks))
	}
	return hosts
}

// Hash returns a number that is equal on all ranks, and distinguishes this Comm from others. It is not secret.
func (c *Comm) Hash() uint64 { return c.monitor.Hash }

// Err returns the error of the first call that failed, [ucp.ErrClosed] if Close
// came first, and otherwise nil.
func (c *Comm) Err() error {
	c.executor.kernels.Scheduler().AwaitFailures()
	c.executor.peer.AwaitFailure()
	return c.monitor.Err()
}

// Close leaves the group, and ends unfinished calls with [ucp.ErrClosed]. It waits until what
// this rank has sent is delivered, at most for the linger time, and up to four seconds for the
// GPU. Calls that this rank has finished still succeed on the other ranks.
func (c *Comm) Close() error { return c.closeOnce() }

// Abort is like Close, but drops the messages that are not delivered yet. The other ranks see this rank
// as dead, possibly in a call that it had finished.
func (c *Comm) Abort() error {
	c.monitor.StopCalls(c.queue.idleLocked)
	for _, failed := range c.shrink.failedSuccessors {
		_ = failed.Abort() // close returns its error
	}
	if own := c.graphs.collectives.Load(); own != nil {
		_ = own.Abort() // close returns its error
	}
	c.monitor.AbortEndpoints()
	return c.closeOnce()
}

func (c *Comm) close() error {
	defer c.queue.log.Close()
	m, e := c.monitor, &c.executor
	e.peer.AwaitConfirms()
	m.StopCalls(c.queue.idleLocked)
	m.SetWaker(nil)
	c.lobby.Close()
	failed := m.Failure() != nil

	e.multihost.Unmap()
	kernelsErr := errors.Join(c.closeProxy(), e.peer.Close(), e.kernels.Close(), c.oneSided.closeRegions())
	err := m.Worker.Close()
	if errors.Is(err, ucp.ErrPeerLost) || errors.Is(err, ucp.ErrClosed) {
		err = nil // nobody needs what was left undelivered
	}
	err = errors.Join(err, kernelsErr, e.staged.Close(), e.multihost.Close())
	if failed {
		err = nil // the caller has the cause already
	}
	m.WaitForHelpers()
	return errors.Join(err, c.shrink.close(), e.host.Close(), e.runner.Areas.Close(), shmem.Unmap(c.witnessMemory))
}
