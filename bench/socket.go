package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// socketSideEnv names the variable that makes this program one side of the socket ping-pong. Its
// value is "ROLE SIZE WARMUP ITERATIONS", and the socket is the standard input.
const socketSideEnv = "BENCH_SOCKET_SIDE"

// runSocket returns the seconds of half a round trip between two pinned processes.
func (c config) runSocket(ctx context.Context, r row) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("socketpair", err)
	}
	// If one side does not start, its closed end stops the other.
	server, serverErr := c.startSocketSide(ctx, r, "server", c.serverCPU, fds[0])
	client, clientErr := c.startSocketSide(ctx, r, "client", c.clientCPU, fds[1])
	err = errors.Join(serverErr, clientErr)
	for _, side := range []*process{server, client} {
		if side == nil {
			continue
		}
		if failure := side.Wait(); failure != nil && err == nil {
			err = side.wrapError(failure)
		}
	}
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(client.output(), 64)
}

// startSocketSide starts one side with fd as its standard input, and closes fd.
func (c config) startSocketSide(ctx context.Context, r row, role string, cpu, fd int) (*process, error) {
	socket := os.NewFile(uintptr(fd), role)
	defer socket.Close()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	n, warmup := r.counts(c.scale)
	p := newProcess(ctx, self, nil, []string{fmt.Sprintf("%s=%s %d %d %d", socketSideEnv, role, r.size, warmup, n)})
	p.Stdin = socket
	if err := p.startOn(cpu); err != nil {
		return nil, err
	}
	return p, nil
}

// startOn starts p from a pinned thread, so that every thread of p is pinned and
// its runtime counts one CPU.
func (p *process) startOn(cpu int) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that no other goroutine runs on the pinned thread
		var set unix.CPUSet
		if cpu >= 0 {
			set.Set(cpu)
		}
		if err := unix.SchedSetaffinity(0, &set); err != nil {
			started <- fmt.Errorf("CPU %d is not available: %w", cpu, err)
			return
		}
		started <- p.Start()
	}()
	return <-started
}

// runSocketSide is the main function of a process that has socketSideEnv set.
func runSocketSide(spec string) error {
	var (
		role            string
		size, warmup, n int
	)
	if _, err := fmt.Sscan(spec, &role, &size, &warmup, &n); err != nil {
		return fmt.Errorf("%s: %w", socketSideEnv, err)
	}
	conn, err := net.FileConn(os.Stdin)
	if err != nil {
		return err
	}
	defer conn.Close()
	first, second := conn.Write, func(b []byte) (int, error) { return io.ReadFull(conn, b) }
	if role == "server" {
		first, second = second, first
	}

	var began time.Time
	message := make([]byte, size)
	for i := range warmup + n {
		if i == warmup {
			began = time.Now()
		}
		if _, err := first(message); err != nil {
			return err
		}
		if _, err := second(message); err != nil {
			return err
		}
	}
	_, err = fmt.Println(time.Since(began).Seconds() / float64(2*n))
	return err
}
