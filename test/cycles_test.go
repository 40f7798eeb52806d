package test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

func init() {
	programs["cycles"] = returnsToBaseline(func(ctx context.Context) (err error) {
		for i := 0; i < 1000 && err == nil; i += 10 {
			err = live(ctx, i, 10)
		}
		return err
	})
	programs["starved"] = returnsToBaseline(starve)
}

// holdings is what a process must give back.
type holdings struct{ descriptors, goroutines, mappings int }

func countHoldings() holdings {
	descriptors, _ := os.ReadDir("/proc/self/fd")
	maps, _ := os.ReadFile("/proc/self/maps")
	return holdings{len(descriptors), runtime.NumGoroutine(), strings.Count(string(maps), "memfd:weft")}
}

func (h holdings) exceed(base holdings) bool {
	return h.descriptors > base.descriptors || h.goroutines > base.goroutines || h.mappings > base.mappings
}

func returnsToBaseline(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		if err := live(ctx, 0, 1); err != nil { // the runtime and the drivers keep what their first use takes
			return err
		}
		before := countHoldings()
		err := work(ctx)
		for after := countHoldings(); err == nil && after.exceed(before); after = countHoldings() {
			time.Sleep(time.Millisecond)
			if ctx.Err() != nil {
				err = fmt.Errorf("it held %+v, and holds %+v", before, after)
			}
		}
		if err == nil {
			fmt.Println("all given back")
		}
		return err
	}
}

// live takes a worker through its life, with n cycles from the first on.
func live(ctx context.Context, first, n int) error {
	w, err := ucp.NewWorker(ucp.WithTransports([]string{"all", "shm", "tcp"}[first%3]))
	if err != nil {
		return err
	}
	defer w.Close()
	_, err = w.Address()
	for i := first; i < first+n && err == nil; i++ {
		err = cycle(ctx, w, i)
	}
	return err
}

// cycle connects to a server, and ends in one of several ways. The first six echo.
func cycle(ctx context.Context, w *ucp.Worker, i int) error {
	server := strings.Fields(os.Getenv(addressVariable))
	switch i % 9 {
	case 6:
		if _, err := w.Dial(ctx, server[0], ucp.Token("wrong")); !errors.Is(err, ucp.ErrAuth) {
			return errors.Join(errors.New("a wrong token was not refused"), err)
		}
		return nil
	case 7, 8: // cut off at any step
		brief, cancel := context.WithTimeout(ctx, time.Duration(i)*3*time.Microsecond)
		defer cancel()
		if e, err := w.Dial(brief, server[0]); err == nil {
			return e.Abort()
		}
		return nil
	}
	e, err := reach(ctx, w, server[i%2])
	if err != nil {
		return err
	}
	if _, err := checkEcho(ctx, e, payload[:1<<(i%17)]); err != nil {
		return err
	}
	e.PostRecv(tagOrder, ucp.Exact, ucm.Bytes(nil))
	switch i % 5 {
	case 0:
		return e.Abort()
	case 1:
		return nil // it is left to the worker
	}
	return e.Close()
}

// starve has workers live with no descriptor to spare, then with one, and so on,
// until there are enough.
func starve(ctx context.Context) error {
	debug.SetGCPercent(-1) // a finalizer would hide a leak
	var hoard []int
	for fd, err := syscall.Dup(0); err == nil; fd, err = syscall.Dup(0) {
		hoard = append(hoard, fd)
	}
	var lack error
	for spare, fd := range hoard {
		if spare == 0 || lack != nil {
			lack = nil
			for i := range 6 {
				switch err := live(ctx, i, 1); {
				case errors.Is(err, syscall.EMFILE) && !errors.Is(err, ucp.ErrPeerLost):
					lack = err
				case err != nil || spare == 0:
					return errors.Join(fmt.Errorf("with %d to spare, the error is not for the lack of descriptors", spare), err)
				}
			}
		}
		_ = syscall.Close(fd)
	}
	return lack
}

func TestAThousandCyclesGiveEverythingBack(t *testing.T) {
	t.Parallel()
	scarce := site{t: t, prepare: "ulimit -n 64", settings: []string{withToken}}
	server := scarce.serve("")
	before := len(server.descriptors())
	require.Equal(t, "all given back", scarce.start("cycles", addressVariable+"="+server.listener+" "+server.address).result())
	server.awaitDescriptors(before)
}

func TestADialerSurvivesEachLackOfDescriptors(t *testing.T) {
	server, scarce := site{t: t}.serve(""), site{t: t, prepare: "ulimit -n 40"}
	require.Equal(t, "all given back", scarce.start("starved", addressVariable+"="+server.listener+" "+server.address).result())
}

func TestAListenerSurvivesEachLackOfDescriptors(t *testing.T) {
	const plenty = 16
	server, h := site{t: t}.serve("", "GOGC=off"), newHost(t)
	before := len(server.descriptors())
	var errs []error
	for spare := 1; spare <= plenty; spare++ {
		server.leaveDescriptors(spare)
		e, err := h.meet(server.listener)
		errs = append(errs, err)
		if err == nil {
			require.NoError(t, e.Close())
		} else {
			require.ErrorIs(t, err, ucp.ErrPeerLost)
		}
		server.awaitDescriptors(before)
	}
	require.ErrorContains(t, errs[0], "the listener is out of descriptors")
	require.NoError(t, errs[plenty-1])
}

func (p *program) descriptors() (open []string) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Process.Pid))
	for _, entry := range entries {
		open = append(open, entry.Name())
	}
	return open
}

func (p *program) awaitDescriptors(n int) {
	p.t.Helper()
	require.Eventually(p.t, func() bool { return len(p.descriptors()) == n }, patience, time.Millisecond)
}

// leaveDescriptors sets the limit so that the process can open n more.
func (p *program) leaveDescriptors(n int) {
	var limit unix.Rlimit
	require.NoError(p.t, unix.Prlimit(p.Process.Pid, unix.RLIMIT_NOFILE, nil, &limit))
	open := p.descriptors()
	for limit.Cur = 0; n > 0; limit.Cur++ {
		if !slices.Contains(open, fmt.Sprint(limit.Cur)) {
			n--
		}
	}
	require.NoError(p.t, unix.Prlimit(p.Process.Pid, unix.RLIMIT_NOFILE, &limit, nil))
}
