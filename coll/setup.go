package coll

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft/weft/coll/internal/bootstrap"
	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/coll/internal/gpu/shared"
	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/ucphook"
)

// setUp makes call 0, which connects the ranks of a new Comm, groups them into hosts, and maps
// their shared memory. If it fails, c still has to be closed.
func (c *Comm) setUp(ctx context.Context) error {
	return c.manage(ctx, op.Join, 0, nil, func() {
		r := c.executor.runner
		ctx, cancel := c.monitor.CollScope.Merge(r.Ctx)
		defer cancel()
		var partners []int // those of Bruck's all-gather, which every step by messages uses
		for distance := 1; distance < r.Size(); distance *= 2 {
			partners = append(partners, r.World.At(r.Rank()+distance), r.World.At(r.Rank()-distance))
		}
		c.connectTo(ctx, partners)
		c.findHosts(ctx)
		if r.SharedMemoryEnabled() {
			c.connectTo(ctx, r.Host.Ranks)
		}
		r.SetUpSharedMemory()
		r.SetUpGroups()
		c.checkKernelsOff()
		c.setUpWitness()
		// With this barrier, no rank returns, and perhaps closes, while another still connects to it.
		r.CheckSignatures()
	})
}

// manage makes a collective that has no buffers, and runs body in place of a backend. All ranks
// must pass the same argument.
func (c *Comm) manage(ctx context.Context, kind op.Kind, argument int, opts []CallOption, body func()) error {
	return c.queue.do(ctx, &op.Call{Signature: op.Signature{Kind: kind, Count: argument}, Body: body}, opts)
}

// connectTo connects to those of the ranks that are not this one.
func (c *Comm) connectTo(ctx context.Context, ranks []int) {
	r := c.executor.runner
	if !r.OK() {
		return
	}
	others := slices.Compact(slices.Sorted(slices.Values(ranks)))
	others = slices.DeleteFunc(others, func(rank int) bool { return rank == c.Rank() })
	// Each rank starts with the rank after itself, so that not all connect to the same one at once.
	after, _ := slices.BinarySearch(others, c.Rank())
	r.Fail(c.monitor.ConnectAll(ctx, slices.Concat(others[after:], others[:after])))
}

// findHosts is a step in which each rank names a lower rank with which it can share memory.
// Following those links gives every rank the same hosts.
func (c *Comm) findHosts(ctx context.Context) {
	r := c.executor.runner
	links := r.AllGatherWords(c.lowerRankOnHost(ctx))
	if !r.OK() {
		return
	}
	firstOnHost := make([]int, len(links))
	for rank, words := range links {
		lower := words[0]
		switch {
		case lower < 0 || lower > rank:
			r.Fail(c.monitor.Peers[rank].WaitError(fault.ErrMalformed))
			return
		case lower == rank:
			firstOnHost[rank] = rank
		default:
			firstOnHost[rank] = firstOnHost[lower]
		}
	}
	placement := bootstrap.Place(*c.peerInfos, firstOnHost)
	r.SetHosts(placement.Hosts, placement.Oversubscribed, placement.SharedCPUs)
	machine := placement.MachineOf(c.Rank())
	if bootstrap.Oversubscribed(*c.peerInfos, machine) {
		ucphook.ShareCPUs(c.monitor.Worker)
	}
	c.localRank = slices.Index(machine, c.Rank())

	// If a machine has several hosts, the first rank of its second and each later host logs this.
	if r.Host.Me == 0 && c.localRank > 0 && r.SharedMemoryEnabled() {
		c.monitor.WarnOnce("ranks of one machine share no memory, so collectives between them go by messages",
			fmt.Errorf("rank %d has the same boot id, but another user or network namespace: give separate networks one %s",
				machine[0], settings.SocketDir))
	}
}

// lowerRankOnHost returns the highest rank below this one with which it can share memory, or else
// its own rank. It connects only to ranks for which that is likely.
func (c *Comm) lowerRankOnHost(ctx context.Context) int {
	for _, p := range slices.Backward(c.monitor.Peers[:c.Rank()]) {
		sameHostKey := (*c.peerInfos)[p.Rank].Host == (*c.peerInfos)[c.Rank()].Host
		if c.config.HostName != "" { // a test has named the hosts
			if sameHostKey {
				return p.Rank
			}
			continue
		}
		if !sameHostKey && !ucphook.Nearby(ctx, c.monitor.Worker, p.Address) {
			continue
		}
		e := c.executor.runner.Endpoint(p)
		if e == nil {
			break
		}
		peer := e.Peer()
		if peer.Distance <= ucphook.SameHost && (peer.SameUser || sameHostKey) {
			return p.Rank
		}
	}
	return c.Rank()
}

// checkKernelsOff applies WEFT_GPU_DRIVER=none of any rank to the ranks that share memory with it,
// and to the collectives across hosts.
func (c *Comm) checkKernelsOff() {
	kernels := c.executor.kernels
	if kernels.Policy.Mode == shared.ModeNone || slices.ContainsFunc(*c.peerInfos, func(p bootstrap.PeerInfo) bool { return p.KernelsOff }) {
		c.executor.multihost.TurnOff()
	}
	if kernels.Policy.Mode != shared.ModeAuto {
		return
	}
	for _, rank := range kernels.LocalRanks() {
		if (*c.peerInfos)[rank].KernelsOff {
			kernels.Policy.KernelsOff = fmt.Errorf("rank %d has %s=%s", rank, settings.GPUDriver, shared.ModeNone)
			c.executor.peer.TurnOff()
		}
	}
}
