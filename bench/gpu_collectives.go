package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// gpuCollectiveRows times calls that are queued on a stream, among processes on the first GPU.
func gpuCollectiveRows() []row {
	allReduce := func(name string, ranks, size, iterations int, target float64, flags ...string) row {
		return row{
			name: fmt.Sprintf("cuda coll all_reduce %s, %d ranks", name, ranks), path: cudaIPC, job: job{ranks: ranks, onGPU: true},
			test: "all_reduce", size: size, iterations: iterations, metric: latency, weftFlags: flags,
			against: againstStaged, target: target, absolute: true,
		}
	}
	return []row{
		allReduce("16 B", 2, 16, 10_000, 20),
		allReduce("16 B, waiting for each", 2, 16, 10_000, 0, "-z", "1"),
		allReduce("256 MiB", 2, 256*mib, 500, 440),
		allReduce("256 MiB", 8, 256*mib, 200, 1720),
	}
}

// runGPUColltest runs the row on GPU memory. It fails if the calls took the wrong path: they must
// be staged through the host if staged is set, and must run as kernels otherwise.
func (c config) runGPUColltest(ctx context.Context, r row, staged bool) (weftRun, error) {
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	driver := "gpu"
	if staged {
		driver = "none"
		r.iterations /= 100
	}
	args := append(c.colltestArguments(r), "--mem", "cuda", "--ranks", strconv.Itoa(r.job.ranks))
	p := newProcess(ctx, c.weft, append(args, r.weftFlags...), []string{"WEFT_TLS=all", "WEFT_GPU_DRIVER=" + driver, "CUDA_VISIBLE_DEVICES=" + firstGPU()})
	run, err := readColltest(p, p.Run())
	if err == nil && (run.route == "gpu") == staged {
		err = p.wrapError(fmt.Errorf("with WEFT_GPU_DRIVER=%s, the algorithm was %s", driver, run.route))
	}
	return run, err
}

func firstGPU() string {
	first, _, _ := strings.Cut(os.Getenv("CUDA_VISIBLE_DEVICES"), ",")
	return cmp.Or(first, "0")
}
