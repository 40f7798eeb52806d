package coll

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// jobNameAfterSum is a script that reports the name of its job.
func jobNameAfterSum(ctx context.Context, c *Comm) (string, error) {
	return c.config.Job, checkSum(ctx, c)
}

// servePMI returns a rank's end of a PMI socket, and a function that returns the
// requests that came once that end is closed.
func servePMI(t *testing.T, kvsName string) (client *os.File, requests func() []string) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	server := os.NewFile(uintptr(fds[0]), "server")
	return os.NewFile(uintptr(fds[1]), "client"), inBackground(func() (commands []string) {
		defer server.Close()
		for lines := bufio.NewScanner(server); lines.Scan(); {
			command, _, _ := strings.Cut(lines.Text(), " ")
			commands = append(commands, command)
			reply := "cmd=response_to_init pmi_version=1 pmi_subversion=1 rc=0"
			if command == "cmd=get_my_kvsname" {
				reply = "cmd=my_kvsname rc=0 kvsname=" + kvsName
			}
			fmt.Fprintln(server, reply)
		}
		return commands
	})
}

func TestAPMIServerNamesEachOfItsJobs(t *testing.T) {
	names := []string{rand.Text(), rand.Text()}
	var (
		ranks    []*process
		requests []func() []string
	)
	for _, place := range [][2]int{{0, 0}, {1, 1}, {1, 0}, {0, 1}} {
		socket, received := servePMI(t, names[place[0]])
		p := newProcess(t, "named", []string{fmt.Sprint("PMI_RANK=", place[1]), "PMI_SIZE=2", "PMI_FD=3"}, os.Args[0])
		p.ExtraFiles = []*os.File{socket}
		require.NoError(t, p.Start())
		require.NoError(t, socket.Close())
		ranks = append(ranks, p)
		requests = append(requests, received)
	}
	assertReports(t, "^"+names[0]+" <nil>$", ranks[0], ranks[3])
	assertReports(t, "^"+names[1]+" <nil>$", ranks[1], ranks[2])
	for _, received := range requests {
		assert.Equal(t, []string{"cmd=init", "cmd=get_my_kvsname"}, received())
	}
}

// A shell stands in for Hydra's proxy: it has that name and its arguments, and starts the ranks.
func TestHydraNamesAJobWithoutAPMIRequest(t *testing.T) {
	const script = `PMI_RANK=0 "$0" & PMI_RANK=1 sh -c '"$0"; true' "$0"; wait`
	for job := range 2 {
		socket, requests := servePMI(t, "unused")
		env := []string{"PMI_SIZE=2", "MPI_LOCALNRANKS=2", "PMI_FD=3", "SLURM_JOB_ID=77", "SLURM_STEP_ID=0"}
		proxy := newProcess(t, "named", env, "sh", "-c", script, os.Args[0], "--control-port", fmt.Sprint("node0:400", job))
		proxy.Args[0] = "/opt/mpich/bin/hydra_pmi_proxy"
		proxy.ExtraFiles = []*os.File{socket}
		require.NoError(t, proxy.Start())
		require.NoError(t, socket.Close())
		want := fmt.Sprintf("node0:400%d.proxy-%d <nil>", job, proxy.Process.Pid)
		assert.Equal(t, want+"\n"+want, proxy.report())
		assert.Empty(t, requests(), "Hydra would kill the job when a rank exits")
	}
}

func TestUnderHydra(t *testing.T) {
	mpiexec, err := exec.LookPath("mpiexec.hydra")
	if err != nil {
		t.Skip("needs MPICH:", err)
	}
	self, err := filepath.Abs(os.Args[0])
	require.NoError(t, err)
	var jobs [2]*process
	for i := range jobs {
		jobs[i] = newProcess(t, "named", nil, mpiexec, "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2", self)
		require.NoError(t, jobs[i].Start())
	}
	var names [2]string
	for i, job := range jobs {
		words := strings.Fields(job.report())
		require.NotEmpty(t, words)
		names[i] = words[0]
		assert.Equal(t, []string{names[i], "<nil>", names[i], "<nil>"}, words)
	}
	assert.NotEqual(t, names[0], names[1])
}
