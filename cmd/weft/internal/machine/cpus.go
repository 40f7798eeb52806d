// Package machine pins the measuring tools to CPUs and checks that their
// buffers fit this host.
package machine

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// Pin confines every thread of this process to cpus, and sets GOMAXPROCS to
// their number. With no cpus it does nothing.
func Pin(cpus []int) error {
	if len(cpus) == 0 {
		return nil
	}
	var set unix.CPUSet
	for _, cpu := range cpus {
		set.Set(max(cpu, 0))
		if cpu < 0 || !set.IsSet(cpu) {
			return fmt.Errorf("there is no CPU %d", cpu)
		}
	}
	// A thread that starts meanwhile may inherit the old set, so repeat until none is new.
	pinned := map[int]bool{}
	for before := -1; before != len(pinned); {
		before = len(pinned)
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return fmt.Errorf("list the threads to pin: %w", err)
		}
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			if err != nil {
				return fmt.Errorf("list the threads to pin: %w", err)
			}
			if err := unix.SchedSetaffinity(id, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("CPU %d is not available: %w", cpus[0], err)
			}
			pinned[id] = true
		}
	}
	// The kernel drops unavailable CPUs silently, as long as one is left.
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return fmt.Errorf("read the CPU affinity: %w", err)
	}
	for _, cpu := range cpus {
		if !set.IsSet(cpu) {
			return fmt.Errorf("CPU %d is not available", cpu)
		}
	}
	runtime.GOMAXPROCS(set.Count())
	return nil
}
