package doctor

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
)

// sides are the behaviours that this program can have as a side of a transferTest.
var sides = map[string]func() error{
	"correct":  serve,
	"crashes":  func() error { panic("the driver has a bug") },
	"hangs":    func() error { time.Sleep(time.Minute); return nil },
	"corrupts": corruptOneBit,
	"no-cma": func() error {
		if err := forbid(unix.SYS_PROCESS_VM_READV, unix.SYS_PROCESS_VM_WRITEV); err != nil {
			return err
		}
		return serve()
	},
}

func TestMain(m *testing.M) {
	if side := sides[os.Args[len(os.Args)-1]]; side != nil {
		if err := side(); err != nil {
			panic(err)
		}
		return
	}
	if os.Setenv("GORACE", "atexit_sleep_ms=0") != nil || os.Setenv(settings.NetDevices, "lo") != nil {
		panic("cannot set the environment")
	}
	defer gputest.Setup()()
	m.Run()
}

func serve() error { return ServeSide(context.Background(), os.Stdin, os.Stdout) }

// corruptOneBit is a correct side 0, and a side 1 that flips one bit of its longest message.
func corruptOneBit() error {
	ctx, s := context.Background(), side{out: json.NewEncoder(os.Stdout)}
	if err := json.NewDecoder(os.Stdin).Decode(&s.test); err != nil {
		return err
	}
	if s.test.Side == 0 {
		return s.out.Encode(sideResult{Failure: s.run(ctx).Error()})
	}
	w, err := ucp.NewWorker()
	if err != nil {
		return err
	}
	peer, err := s.connect(ctx, w)
	if err != nil {
		return err
	}
	for round, size := range testSizes {
		data := pattern(1, round, size)
		if round == len(testSizes)-1 {
			data[size-1] ^= 1
		}
		receive := peer.PostRecv(ucp.Tag(round), ucp.Exact, ucm.Bytes(make([]byte, size)))
		_ = peer.Send(ctx, ucp.Tag(round), ucm.Bytes(data))
		_, _ = receive.Wait(ctx)
	}
	_ = w.Close()
	return s.out.Encode(sideResult{})
}

// forbid has seccomp refuse system calls, as a container may.
func forbid(calls ...uint32) error {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, call := range calls {
		filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, K: call, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // without it, the next call fails
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(program))); errno != 0 {
		return errno
	}
	return nil
}

// newMachine returns a machine that has only these files and settings.
func newMachine(t *testing.T, files, values map[string]string) *machine {
	m := &machine{Options: Options{Timeout: time.Minute, SideArgs: []string{"correct"}}, root: t.TempDir()}
	for path, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(m.path(path)), 0o700))
		require.NoError(t, os.WriteFile(m.path(path), []byte(content+"\n"), 0o600))
	}
	var err error
	m.settings, err = settings.Load(values)
	require.NoError(t, err)
	m.ports = m.readPorts()
	return m
}

// want is a finding's status, and a part of its detail and of its remedy.
type want struct {
	status         Status
	detail, remedy string
}

func (w want) check(t *testing.T, f Finding) {
	t.Helper()
	assert.Equal(t, w.status, f.Status, f)
	assert.Contains(t, f.Detail, w.detail)
	assert.Contains(t, f.Remedy, w.remedy)
	assert.True(t, f.Remedy != "" || f.Status == OK || f.Status == Absent, "no remedy for %v", f)
}
