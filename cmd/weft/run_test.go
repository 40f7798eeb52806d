package main

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// forever sleeps for longer than testTimeout, in a child of the rank's shell that keeps the output
// open.
const forever = "sleep 300 & wait"

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSpace(text), "\n"))
}

func TestRunSetsRankSizeAndJob(t *testing.T) {
	var jobs []string
	for range 2 {
		lines := sortedLines(succeed(t, "WEFT_JOB=stale run -n 3 sh -c", `echo $WEFT_RANK $WEFT_SIZE $WEFT_JOB`))
		job := strings.TrimPrefix(lines[0], "0 3 ")
		assert.Equal(t, []string{"0 3 " + job, "1 3 " + job, "2 3 " + job}, lines)
		jobs = append(jobs, job)
	}
	assert.NotEqual(t, jobs[0], jobs[1])
}

func TestRunEndsAllWhenOneFails(t *testing.T) {
	for failure, want := range map[string]exitResult{
		"exit 7":     {status: 7, stderr: "weft: rank 1 exited with status 7\n"},
		"kill -9 $$": {status: 137, stderr: "weft: rank 1 was ended by signal 9 (killed)\n"},
	} {
		script := `if [ $WEFT_RANK = 1 ]; then ` + failure + `; fi; ` + forever
		assert.Equal(t, want, start(t, "run -n 3 -- sh -c", script).wait())
	}
}

func TestRunKeepsGoing(t *testing.T) {
	p := start(t, "run -n 2 --keep-going -- sh -c",
		`if [ $WEFT_RANK = 1 ]; then exit 3; fi; trap 'echo survived; exit 0' USR1; echo $$; `+forever)
	rank0 := atoi(t, p.line(p.stdout))
	require.Equal(t, "weft: rank 1 exited with status 3", p.line(p.stderr))
	require.NoError(t, syscall.Kill(rank0, syscall.SIGUSR1))
	assert.Equal(t, exitResult{3, "survived\n", "weft: 1 of 2 ranks failed; first, rank 1 exited with status 3\n"}, p.wait())
}

// startReady starts two ranks that run setUp and then wait.
func startReady(t *testing.T, flags, setUp string) *process {
	p := start(t, "run -n 2 "+flags+" -- sh -c", "exec 2>/dev/null; "+setUp+"; sleep 300 & echo ready; wait")
	for range 2 {
		require.Equal(t, "ready", p.line(p.stdout))
	}
	return p
}

func TestRunForwardsSignals(t *testing.T) {
	for name, signal := range map[string]syscall.Signal{"TERM": syscall.SIGTERM, "USR1": syscall.SIGUSR1} {
		p := startReady(t, "--grace 1h", `trap 'echo caught; exit 0' `+name)
		require.NoError(t, p.Process.Signal(signal))
		assert.Equal(t, exitResult{stdout: "caught\ncaught\n"}, p.wait())
	}
}

func TestRunKillsRanksAfterTheGraceTime(t *testing.T) {
	p := startReady(t, "--grace 10ms", `trap '' TERM`)
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	o := p.wait()
	o.assertFailed(t, "signal 9")
	assert.Equal(t, 137, o.status)
}

func TestRunLeavesNothingWhenKilled(t *testing.T) {
	// The launcher forwards a signal only once it has started every rank.
	p := startReady(t, "", `trap 'echo started; `+forever+`' USR1`)
	require.NoError(t, p.Process.Signal(syscall.SIGUSR1))
	for range 2 {
		require.Equal(t, "started", p.line(p.stdout))
	}
	require.NoError(t, p.Process.Kill())
	assert.Equal(t, exitResult{status: -1}, p.wait())
}

func TestRunReportsAProgramThatCannotStart(t *testing.T) {
	for program, status := range map[string]int{"weft-absent-program": 127, "/absent": 127, "/dev/null": 126} {
		o := start(t, "run -n 2 -- "+program).wait()
		o.assertFailed(t, program)
		assert.Equal(t, status, o.status, program)
	}
}
