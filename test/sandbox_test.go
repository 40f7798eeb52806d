package test

import (
	"context"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

func init() {
	programs["echo, started in a sandbox"] = func(context.Context) error {
		if err := forbidCMA(); err != nil {
			return err
		}
		return runRole("echo")
	}
	roles["echo in a sandbox"] = func(ctx context.Context, e *ucp.Endpoint) error {
		if err := forbidCMA(); err != nil {
			return err
		}
		if err := e.Send(ctx, tagControl, ucm.Bytes(nil)); err != nil {
			return err
		}
		return roles["echo"](ctx, e)
	}
}

// forbidCMA has seccomp refuse cross-memory attach to every thread, as a container may.
func forbidCMA() error {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}, // the call's number
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PROCESS_VM_READV, Jt: 2},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_PROCESS_VM_WRITEV, Jt: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

func TestLosingCMALaterFallsBackWithOneWarning(t *testing.T) {
	requireCMA(t)
	for _, protocol := range []string{"rndv_split", "rndv_get", "rndv_put"} {
		t.Run(protocol, func(t *testing.T) {
			h := newHost(t, ucp.WithProtocols(protocol))
			p := h.start("echo in a sandbox", "WEFT_PROTOCOLS="+protocol)
			_, err := p.Recv(h.ctx, tagControl, ucp.Exact, ucm.Bytes(nil))
			require.NoError(t, err)
			for seed := range 3 {
				p.roundTrip(memtype.Unknown, seed, large)
			}
			require.Equal(t, "rndv_pipeline shm", p.roundTrip(memtype.Unknown, 4, large))
			require.NoError(t, p.Close())
			_ = p.Wait()
			require.Equal(t, 1, strings.Count(p.output.String(), "level=WARN"))
			require.Contains(t, p.output.String(), "seccomp")
		})
	}
}

func TestOnlyThePeerWithoutCMAFallsBack(t *testing.T) {
	requireCMA(t)
	h := newHost(t)
	sandboxed, free := h.start("echo, started in a sandbox"), h.start("echo")
	for seed := range 3 {
		require.Equal(t, "rndv_pipeline shm", sandboxed.roundTrip(memtype.Unknown, seed, large))
		require.Equal(t, "rndv_split cma", free.roundTrip(memtype.Unknown, seed, large))
	}
	require.Equal(t, 1, strings.Count(h.log.String(), "level=WARN"))
	require.Contains(t, h.log.String(), "seccomp")
}

func TestAPeerInAnotherPIDNamespaceGetsSharedMemory(t *testing.T) {
	h := newHost(t)
	p := h.command("echo-weft")
	p.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	p.launch().accept()
	require.Equal(t, "rndv_mapped shm", p.roundTrip(memtype.Unknown, 1, large))
	require.Contains(t, h.log.String(), "PID namespace")

	require.NoError(t, p.Process.Kill())
	<-p.Done()
}

func (p *peer) asAnotherUser() *peer {
	p.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
	return p
}

func TestAnotherUserNeedsTheToken(t *testing.T) {
	p := newHost(t).command("echo").asAnotherUser().launch()
	require.Error(t, p.Wait())
	require.Contains(t, p.output.String(), ucp.ErrAuth.Error())
}

func TestAnotherUserGetsOnlyCopies(t *testing.T) {
	h := newHost(t, ucp.WithToken("shared secret"))
	p := h.command("echo-weft", "WEFT_TOKEN=shared secret").asAnotherUser().launch().accept()
	require.False(t, p.Peer().SameUser)
	require.Equal(t, "rndv_pipeline shm", p.roundTrip(memtype.Host, 1, large))
}
