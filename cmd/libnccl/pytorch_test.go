//go:build cgo

package libnccl

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/gputest"
)

// training is what rank 0 of testdata/train.py reports.
type training struct {
	Losses    []float64 `json:"losses"`
	StepMS    float64   `json:"step_ms"`
	Exception string    `json:"exception"`
	log       string
}

func requirePyTorch(t *testing.T) {
	gputest.RequireReal(t)
	const probe = "import importlib.util as u, sys; sys.exit(not u.find_spec('torch'))"
	if err := exec.CommandContext(t.Context(), "python3", "-c", probe).Run(); err != nil {
		t.Skipf("needs python3 with PyTorch: %v", err)
	}
}

// rankOutput is what one process of a script has left.
type rankOutput struct {
	stdout, stderr bytes.Buffer
	err            error
}

// runTwoRanks runs a script of testdata in two processes. describe returns the arguments and the variables of each.
func runTwoRanks(t *testing.T, name string, describe func(rank int, store string) (args, environment []string)) *[2]rankOutput {
	script, err := sources.ReadFile("testdata/" + name)
	require.NoError(t, err)
	folder := t.TempDir()
	path := filepath.Join(folder, name)
	require.NoError(t, os.WriteFile(path, script, 0o600))
	var (
		ranks   sync.WaitGroup
		outputs [2]rankOutput
	)
	for rank := range outputs {
		args, environment := describe(rank, filepath.Join(folder, "store"))
		python := exec.CommandContext(t.Context(), "python3", append([]string{path}, args...)...)
		python.Stdout, python.Stderr = &outputs[rank].stdout, &outputs[rank].stderr
		python.Env = append(os.Environ(), "NCCL_DEBUG=WARN", "WEFT_NET_DEVICES=lo", "GLOO_SOCKET_IFNAME=lo")
		python.Env = append(python.Env, environment...)
		ranks.Go(func() { outputs[rank].err = python.Run() })
	}
	ranks.Wait()
	return &outputs
}

func logOf(outputs *[2]rankOutput) string {
	return outputs[0].stdout.String() + outputs[0].stderr.String() + outputs[1].stderr.String()
}

func train(t *testing.T, backend string, environment []string, victim ...string) (result training) {
	outputs := runTwoRanks(t, "train.py", func(rank int, store string) (_, _ []string) {
		return append([]string{backend, strconv.Itoa(rank), "2", store}, victim...), append(environment, "LD_PRELOAD="+library(t))
	})
	result.log = logOf(outputs)
	require.NoError(t, outputs[0].err, result.log)
	require.Equal(t, victim != nil, outputs[1].err != nil, "rank 1 ended with %v\n%s", outputs[1].err, result.log)
	lines := bytes.Split(bytes.TrimSpace(outputs[0].stdout.Bytes()), []byte("\n"))
	require.NoError(t, json.Unmarshal(lines[len(lines)-1], &result), result.log)
	return result
}

// runPrograms returns the numbers of programs of testdata/programs.py, by name. NVIDIA's library accepts two
// ranks on one GPU if it takes them for different hosts.
func runPrograms(t *testing.T, onWeft bool, names []string, variables ...string) (numbers map[string][]float64, log string) {
	outputs := runTwoRanks(t, "programs.py", func(rank int, store string) (args, environment []string) {
		environment = []string{"TORCH_NCCL_ASYNC_ERROR_HANDLING=0", "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"}
		if onWeft {
			environment = append(environment, "LD_PRELOAD="+library(t))
		} else {
			environment = append(environment, "NCCL_HOSTID=host"+strconv.Itoa(rank))
		}
		return append([]string{strconv.Itoa(rank), store}, names...), append(environment, variables...)
	})
	numbers = map[string][]float64{}
	for line := range bytes.Lines(outputs[0].stdout.Bytes()) {
		var result struct {
			Program string    `json:"program"`
			Numbers []float64 `json:"numbers"`
		}
		if json.Unmarshal(line, &result) == nil {
			numbers[result.Program] = result.Numbers
		}
	}
	return numbers, logOf(outputs)
}

// Over TCP, the two ranks work as if each had a host of its own.
func TestPyTorchProgramsComputeWhatTheyDoOnNCCL(t *testing.T) {
	requirePyTorch(t)
	t.Parallel()
	for _, names := range [][]string{
		{"collectives", "all_reduce_then_tell_the_peer", "irecv_then_tell_the_sender", "exchange", "graphs", "a_peer_never_calls"},
		{"ddp", "fsdp", "tensor_parallel", "pipeline_parallel", "tensor_parallel_in_a_graph", "ddp_in_a_graph"},
		{"compiled_with_graphs"},
	} {
		t.Run(names[0], func(t *testing.T) {
			t.Parallel()
			want, ncclLog := runPrograms(t, false, names)
			for _, transports := range []string{"all", "tcp"} {
				got, log := runPrograms(t, true, names, "WEFT_TLS="+transports)
				assert.Contains(t, log, "+weft")
				if transports == "all" {
					assert.NotContains(t, log, "staged")
				}
				for _, name := range names {
					require.NotEmpty(t, got[name], "%s on Weft, over %s:\n%s", name, transports, log)
					require.NotEmpty(t, want[name], "%s on NCCL:\n%s", name, ncclLog)
					assert.Equal(t, want[name], got[name], "%s over %s", name, transports) // with two ranks, the order of a sum cannot differ
				}
			}
		})
	}
}

func TestPyTorchTrainsToTheLossOfGloo(t *testing.T) {
	requirePyTorch(t)
	for _, expandable := range []string{"False", "True"} {
		environment := []string{"PYTORCH_CUDA_ALLOC_CONF=expandable_segments:" + expandable}
		gloo, weft := train(t, "gloo", environment), train(t, "nccl", environment)
		t.Logf("expandable segments %s: a step takes %.2f ms with Weft, and %.2f ms with gloo", expandable, weft.StepMS, gloo.StepMS)
		assert.Contains(t, weft.log, "+weft")
		assert.NotContains(t, weft.log, "staged")
		require.Equal(t, gloo.Losses, weft.Losses) // with two ranks, the order of the sum cannot differ
		assert.Less(t, weft.Losses[len(weft.Losses)-1], weft.Losses[0]/2)
	}
}

func TestPyTorchRaisesAnExceptionThatNamesADeadRank(t *testing.T) {
	requirePyTorch(t)
	// By default PyTorch's watchdog may end the process first.
	for _, when := range []string{"idle", "queued"} {
		result := train(t, "nccl", []string{"TORCH_NCCL_ASYNC_ERROR_HANDLING=0"}, "1", when)
		t.Log(result.Exception)
		assert.Contains(t, result.Exception, "rank 1 is dead", when)
	}
}
