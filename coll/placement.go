package coll

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/big"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/uct"
)

// Ranks are grouped in two ways. The ranks of a host can share memory, which only wire-up
// can tell. The ranks of a machine share its CPUs and GPUs. A machine has several hosts if
// its ranks are in separate network namespaces or belong to different users.

// location is what a rank can tell by itself of where it runs.
type location struct {
	// Boot is equal on one machine, and on clones of a running one. It is empty if unknown.
	Boot string
	// Host also covers the user and the network namespace. Ranks for which it is equal
	// can share memory, unless they run on clones.
	Host string
	CPUs string // the affinity mask in hexadecimal, or empty if unknown
}

func (o *origin) locate() location {
	here := location{Boot: o.host, Host: o.host, CPUs: o.config.affinity()}
	if o.host != "" {
		return here
	}
	// What cannot be read is left out. Wire-up has the last word.
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	users, _ := os.Readlink("/proc/self/ns/user")
	here.Host = shortDigest(fmt.Append(boot, network, users, os.Geteuid()))
	if len(boot) > 0 {
		here.Boot = shortDigest(boot)
	}
	return here
}

func shortDigest(data []byte) string {
	digest := sha256.Sum256(data)
	return fmt.Sprintf("%x", digest[:12])
}

// affinityMask returns the CPUs of the main thread, which are those that the launcher gave.
func affinityMask() string {
	const mostCPUs = 8192 // that Linux can be built for
	set := unix.NewCPUSet(mostCPUs)
	if err := unix.SchedGetaffinityDynamic(os.Getpid(), set); err != nil {
		return ""
	}
	words := make([]big.Word, len(set))
	for i, word := range set {
		words[i] = big.Word(word)
	}
	return new(big.Int).SetBits(words).Text(16)
}

// findHosts replaces the plan's guess at the hosts with what wire-up finds. All ranks call it.
func (r *runner) findHosts(ctx context.Context) {
	told := r.tellAll(r.lowerNeighbor(ctx))
	first := make([]int, len(told)) // the lowest rank of each rank's host
	cards := make([]card, len(told))
	for rank, words := range told {
		neighbor := words[0]
		if neighbor < 0 || neighbor > rank {
			r.fail(&transferError{r.c.members[rank], errGarbled})
			break
		}
		first[rank] = rank
		if neighbor < rank {
			first[rank] = first[neighbor]
		}
		cards[rank] = r.c.members[rank].card
	}
	if !r.ok() {
		return
	}
	r.c.plan.place(cards, groupRanks(first))
	r.setHostTeams()
	r.warnOfSplitMachine()
}

// lowerNeighbor returns the highest rank below this one with which it can share memory, or
// else its own. It connects only to ranks that are likely to be such.
func (r *runner) lowerNeighbor(ctx context.Context) int {
	c := r.c
	own := c.members[c.rank].card
	for _, m := range slices.Backward(c.members[:c.rank]) {
		alike := m.card.Host == own.Host
		if c.origin.host != "" {
			if alike {
				return m.rank
			}
			continue
		}
		if !alike && !c.isNearby(ctx, m) {
			continue
		}
		e := r.endpoint(m)
		if e == nil {
			break
		}
		if peer := e.Peer(); peer.Distance <= uct.SameHost && (peer.SameUser || alike) {
			return m.rank
		}
	}
	return c.rank
}

func (c *Comm) isNearby(ctx context.Context, m *member) bool {
	return ucphook.Nearby(ctx, c.worker, m.card.Address)
}

// groupRanks returns the ranks that have equal keys, in the order of each group's first.
func groupRanks[K comparable](keys []K) [][]int {
	var groups [][]int
	index := map[K]int{}
	for rank, key := range keys {
		i, seen := index[key]
		if !seen {
			i = len(groups)
			index[key] = i
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], rank)
	}
	return groups
}

// machinesOf merges the hosts that have one boot id. Two hosts with the same network
// namespace and user show that a boot id belongs to clones, and then it merges nothing.
func machinesOf(cards []card, hosts [][]int) [][]int {
	cloned := map[string]bool{}
	hostWith := map[string]int{}
	for host, ranks := range hosts {
		for _, rank := range ranks {
			other, seen := hostWith[cards[rank].Host]
			if seen && other != host {
				cloned[cards[rank].Boot] = true
			}
			hostWith[cards[rank].Host] = host
		}
	}
	type machine struct {
		boot string
		host int
	}
	keys := make([]machine, len(cards))
	for host, ranks := range hosts {
		key := machine{boot: cards[ranks[0]].Boot}
		if key.boot == "" || cloned[key.boot] {
			key = machine{host: host}
		}
		for _, rank := range ranks {
			keys[rank] = key
		}
	}
	return groupRanks(keys)
}

// oversubscribed reports whether the ranks outnumber the CPUs that any of them may run on.
func oversubscribed(cards []card, ranks []int) bool {
	var union big.Int
	for _, rank := range ranks {
		mask, known := new(big.Int).SetString(cards[rank].CPUs, 16)
		if !known {
			return false
		}
		union.Or(&union, mask)
	}
	cpus := 0
	for _, word := range union.Bits() {
		cpus += bits.OnesCount(uint(word))
	}
	return cpus < len(ranks)
}

// setHostTeams follows the plan's hosts and machines.
func (r *runner) setHostTeams() {
	c := r.c
	var leaders []int
	for _, ranks := range c.plan.hosts {
		leaders = append(leaders, ranks[0])
	}
	r.leaders = newTeam(leaders, c.rank)
	r.host = teamWith(c.plan.hosts, c.rank)
	r.machine = teamWith(c.plan.machines, c.rank)
}

func teamWith(groups [][]int, rank int) team {
	i := slices.IndexFunc(groups, func(ranks []int) bool { return slices.Contains(ranks, rank) })
	return newTeam(groups[i], rank)
}

// warnOfSplitMachine logs on the first rank of each host of a machine but the first host.
func (r *runner) warnOfSplitMachine() {
	if r.host.me > 0 || r.machine.me == 0 || !r.c.usesSharedMemory() {
		return
	}
	r.c.warnOnce("ranks of one machine share no memory, so collectives between them go by messages",
		fmt.Errorf("rank %d has the same boot id, but another user or network namespace: give separate networks one %s",
			r.machine.ranks[0], settings.SocketDir))
}

// usesSharedMemory is false if the user has turned that off.
func (c *Comm) usesSharedMemory() bool {
	return slices.ContainsFunc(c.worker.Transports(), func(t ucp.TransportInfo) bool { return t.Name == "shm" && t.Err == nil })
}
