package jobstate

import (
	"maps"
	"slices"
	"strings"
)

// waitGraph maps each process to the processes that it waits for.
type waitGraph map[string]map[string]bool

func (g waitGraph) add(waiter, awaited string) {
	if g[waiter] == nil {
		g[waiter] = map[string]bool{}
	}
	g[waiter][awaited] = true
}

func (g waitGraph) awaitedBy(waiter string) []string { return slices.Sorted(maps.Keys(g[waiter])) }

// cycle returns a cycle, with its first process repeated at the end, or nil. A process that waits
// for itself is not a cycle, because two different goroutines are involved.
func (g waitGraph) cycle() []string {
	visited := map[string]bool{}
	var follow func(path []string, next string) []string
	follow = func(path []string, next string) []string {
		if i := slices.Index(path, next); i >= 0 && i < len(path)-1 {
			return append(path[i:], next)
		}
		if visited[next] {
			return nil
		}
		visited[next] = true
		for _, awaited := range g.awaitedBy(next) {
			if found := follow(append(path, next), awaited); found != nil {
				return found
			}
		}
		return nil
	}
	for _, start := range slices.Sorted(maps.Keys(g)) {
		if found := follow(nil, start); found != nil {
			return found
		}
	}
	return nil
}

func (x *explanation) describeWaits() {
	if len(x.waits) == 0 {
		x.heading("Nobody has waited for a particular peer for %d s or more.", stuckAfter)
		return
	}
	x.heading("Who waits for whom")
	waiters, idle := map[string][]string{}, map[string]bool{}
	for _, waiter := range slices.Sorted(maps.Keys(x.waits)) {
		awaited := x.waits.awaitedBy(waiter)
		key := strings.Join(awaited, ", ")
		waiters[key] = append(waiters[key], waiter)
		for _, process := range awaited {
			if x.waits[process] == nil {
				idle[process] = true
			}
		}
	}
	for _, awaited := range slices.Sorted(maps.Keys(waiters)) {
		x.line("  %s -> %s", strings.Join(waiters[awaited], ", "), awaited)
	}
	if len(idle) > 0 {
		x.line("Look first at: %s", strings.Join(slices.Sorted(maps.Keys(idle)), ", "))
	}
	if cycle := x.waits.cycle(); cycle != nil {
		x.line("A deadlock, unless another goroutine breaks it: %s", strings.Join(cycle, " -> "))
	}
}
