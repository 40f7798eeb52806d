package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// job is how the ranks of a collective's row are placed.
type job struct {
	ranks   int
	crowded bool   // all share the two CPUs; otherwise each is bound to a core
	onGPU   bool   // weft starts them itself
	mpiTest string // what MPI does
}

// collectiveRows compares weft colltest, on Go's heap, with Open MPI.
func collectiveRows() (rows []row) {
	sizes := []struct {
		name              string
		bytes, iterations int
	}{{"32 B", 32, 400_000}, {"64 KiB", 64 * kib, 10_000}, {"1 MiB", mib, 1_000}, {"64 MiB", 64 * mib, 10}}
	for _, j := range []job{{ranks: 2}, {ranks: 8}, {ranks: 8, crowded: true}} {
		for _, test := range []string{"all_reduce", "reduce", "broadcast", "all_gather", "reduce_scatter", "alltoall"} {
			for _, size := range sizes {
				r := row{
					name: fmt.Sprintf("coll %s %s, %d ranks", test, size.name, j.ranks), path: shm, job: j,
					test: test, size: size.bytes, iterations: size.iterations, metric: latency, against: againstMPI, bar: 1,
				}
				r.job.mpiTest = test
				switch {
				case j.crowded && test != "all_reduce":
					continue
				case j.crowded:
					r.name, r.iterations = r.name+" on 2 cores", r.iterations/20
				case test == "all_reduce" && size.bytes > 32:
					r.bar = 0.5
				case (test == "reduce" || test == "broadcast") && size.bytes == 32:
					// MPI's need not wait for anybody, while a checked call hears from every rank.
					r.name, r.job.mpiTest = r.name+", against all_reduce", "all_reduce"
				}
				rows = append(rows, r)
			}
		}
	}
	return rows
}

// whyNoJob says why this machine cannot run a row of collectives.
func (c config) whyNoJob(j job) string {
	if j.ranks == 0 || j.onGPU {
		return ""
	}
	for _, program := range []string{c.mpirun, c.mpiTimer} {
		if _, err := exec.LookPath(program); err != nil {
			return "skipped: no " + program
		}
	}
	if !j.crowded && runtime.NumCPU() < j.ranks {
		return fmt.Sprintf("skipped: needs %d cores", j.ranks)
	}
	return ""
}

// launch runs both sides under the same mpirun, so that their ranks are placed alike.
func (c config) launch(ctx context.Context, j job, command ...string) (*process, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	line := []string{c.mpirun, "--allow-run-as-root", "-n", strconv.Itoa(j.ranks), "--bind-to", "core"}
	if j.crowded {
		line = slices.Concat([]string{"taskset", "-c", fmt.Sprintf("%d,%d", c.serverCPU, c.clientCPU)},
			line[:len(line)-1], []string{"none", "--oversubscribe", "--mca", "mpi_yield_when_idle", "1"})
	}
	p := newProcess(ctx, line[0], append(line[1:], command...), onThisHost)
	return p, p.Run()
}

func (c config) runColltest(ctx context.Context, r row) (weftRun, error) {
	if r.job.onGPU {
		return c.runGPUColltest(ctx, r, false)
	}
	return readColltest(c.launch(ctx, r.job, append([]string{c.weft}, c.colltestArguments(r)...)...))
}

func (c config) colltestArguments(r row) []string {
	n, warmup := r.counts(c.scale)
	size := strconv.Itoa(r.size)
	return []string{"colltest", r.test, "--json", "-b", size, "-e", size, "-n", strconv.Itoa(n), "-w", strconv.Itoa(warmup)}
}

// readColltest takes a process that has run, and its error.
func readColltest(p *process, err error) (weftRun, error) {
	var line struct {
		Time      float64 `json:"time_us"`
		Algorithm string  `json:"algorithm"`
	}
	if err == nil {
		err = json.Unmarshal([]byte(p.stdout.String()), &line)
	}
	if err != nil {
		return weftRun{}, p.explain(err)
	}
	return weftRun{seconds: line.Time / 1e6, allocations: uncounted, route: line.Algorithm}, nil
}

// uncounted stands for the allocations of a run that does not report them.
const uncounted = -1

func (c config) runMPI(ctx context.Context, r row) (float64, error) {
	n, warmup := r.counts(c.scale)
	p, err := c.launch(ctx, r.job, c.mpiTimer, r.job.mpiTest, strconv.Itoa(r.size), strconv.Itoa(n), strconv.Itoa(warmup))
	var microseconds float64
	if err == nil {
		microseconds, err = strconv.ParseFloat(strings.TrimSpace(p.stdout.String()), 64)
	}
	if err != nil {
		return 0, p.explain(err)
	}
	return microseconds / 1e6, nil
}

// onThisHost keeps Open MPI to shared memory.
var onThisHost = []string{"WEFT_TLS=all", "OMPI_MCA_btl=self,vader"}
