package test

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/ucp"
)

func TestSharedMemoryDoesNotNeedDevShm(t *testing.T) {
	for name, commands := range map[string]string{
		"small":     "mount -t tmpfs -o size=1m none /dev/shm",
		"full":      "mount -t tmpfs -o size=1m none /dev/shm; head -c 1M /dev/zero >/dev/shm/filler",
		"read-only": "mount -t tmpfs -o ro none /dev/shm",
	} {
		t.Run(name, func(t *testing.T) {
			pod := site{t: t}.inContainer(commands)
			server := pod.serve("", "WEFT_TLS=shm")
			require.Equal(t, overShm, pod.runClient(server.listener))
			server.kill()
			require.Empty(t, server.log.String())
		})
	}
}

// asPID1 returns a container whose program is process 1. Unless uid is negative, the program runs
// in a user namespace in which root maps to uid.
func asPID1(t *testing.T, uid int) site {
	s := site{t: t, attr: syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC}}
	if uid >= 0 {
		root := []syscall.SysProcIDMap{{HostID: uid, Size: 1}}
		s.attr.Cloneflags |= syscall.CLONE_NEWUSER
		s.attr.UidMappings, s.attr.GidMappings, s.attr.Credential = root, root, &syscall.Credential{NoSetGroups: true}
	}
	return s
}

func TestPeersThatAreBothProcess1(t *testing.T) {
	for name, uid := range map[string]int{"in our user namespace": -1, "in user namespaces of one user": os.Getuid()} {
		t.Run(name, func(t *testing.T) {
			pod := asPID1(t, uid)
			server := pod.serve("")
			require.Equal(t, overShm, pod.runClient(server.listener))
			require.Equal(t, overShm, pod.runClient(server.address))
			server.kill()
			// With CMA, each side would have read its own memory, because both have process id 1.
			require.Regexp(t, "what=cma .* PID namespace", server.log.String())
		})
	}
}

func TestRootsOfTwoUserNamespacesAreDifferentUsers(t *testing.T) {
	unmapped := site{t: t, attr: syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUSER}} // without mappings, every user appears as "nobody"
	for _, pods := range [][2]site{{asPID1(t, 54321), asPID1(t, 54322)}, {unmapped, asPID1(t, 54322)}} {
		server := pods[0].serve("")
		require.Contains(t, pods[1].runClient(server.listener), "admits only its own user")
		require.Equal(t, overShm, pods[1].runClient(server.address))
	}
}

func socketDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "pods") //nolint:usetesting // the test's name would make a socket's path too long
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func TestPodsThatShareADirectoryShareMemory(t *testing.T) {
	shared := "WEFT_SOCKET_DIR=" + socketDir(t)
	here, there := twoHosts(t)
	server := here.serve("10.0.0.1:0", shared)
	require.Equal(t, overShm, there.runClient(server.listener, shared))
	require.Equal(t, overShm, there.runClient(server.address, shared))
	require.Equal(t, overTCP, there.runClient(server.address))
	require.Contains(t, there.runClient(server.listener, "WEFT_SOCKET_DIR="+socketDir(t)), ucp.ErrAuth.Error())
}

func TestPodsOfTwoUsersConnectThroughTheDirectory(t *testing.T) {
	dir := socketDir(t)
	require.NoError(t, os.Chmod(dir, 0o777))
	ours, theirs := ownHost(t, "WEFT_SOCKET_DIR="+dir), ownHost(t, "WEFT_SOCKET_DIR="+dir)
	ours.prepare = "umask 0"
	theirs.attr = asPID1(t, 54321).attr
	require.Equal(t, overShm, theirs.runClient(ours.serve("").address))
}

func TestPodsNeedNoNetworkAndTheNextClearsUpAfterAKilledOne(t *testing.T) {
	dir := socketDir(t)
	here, there := ownHost(t, "WEFT_SOCKET_DIR="+dir), ownHost(t, "WEFT_SOCKET_DIR="+dir)
	for range 2 {
		server := here.serve("@model")
		require.Equal(t, overShm, there.runClient("@model"))
		server.kill()
	}
	requireJoin(here, there, oneHost, "WEFT_JOB=pods")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}
