//go:build cgo

package gpu

import (
	"bufio"
	"bytes"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/internal/testutil/gputest"
)

var (
	//go:embed testdata/cudart.cpp
	cudartSource string
	//go:embed testdata/torch.cpp
	torchSource string
	//go:embed testdata/engine.py
	engineSource string
)

// buildLibrary links the CUDA runtime statically.
func buildLibrary(t *testing.T, source string, flags ...string) string {
	nvcc, err := exec.LookPath("nvcc")
	if err != nil {
		if nvcc, err = exec.LookPath("/usr/local/cuda/bin/nvcc"); err != nil {
			t.Skip("needs nvcc")
		}
	}
	file, library := filepath.Join(t.TempDir(), "app.cpp"), filepath.Join(t.TempDir(), "libapp.so")
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	flags = append([]string{"-shared", "-Xcompiler", "-fPIC", "-cudart", "static", "-o", library, file}, flags...)
	output, err := exec.CommandContext(t.Context(), nvcc, flags...).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return library
}

func findTorch(t *testing.T) string {
	const script = `import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])`
	output, err := exec.CommandContext(t.Context(), "python3", "-c", script).Output()
	if err != nil {
		t.Skipf("needs python3 with PyTorch: %v", err)
	}
	return strings.TrimSpace(string(output))
}

// eachTorchMode runs a test with expandable segments and without.
func eachTorchMode(t *testing.T, test func(t *testing.T, env []string, expandable bool)) {
	for _, setting := range []string{"expandable_segments:False", "expandable_segments:True"} {
		t.Run(setting, func(t *testing.T) {
			test(t, []string{"PYTORCH_CUDA_ALLOC_CONF=" + setting}, strings.HasSuffix(setting, "True"))
		})
	}
}

func (p *pair) checkAllocator(t *testing.T, library string) {
	p.checkReturn(t, library, func(owned, other Memory) { p.exchange(t, owned, other, mapped) })
	p.checkReuse(t, library)
	p.exchangeParts(t, library, mapped)
	p.assertQuiet(t)
}

func TestAStaticCUDARuntimesMemory(t *testing.T) {
	gputest.RequireReal(t)
	newPair(t, nil).checkAllocator(t, buildLibrary(t, cudartSource))
}

func TestPyTorchsAllocatorInThisProcess(t *testing.T) {
	gputest.RequireReal(t)
	torch := findTorch(t)
	library := buildLibrary(t, torchSource, "-std=c++20", "-I", torch+"/include", "-L", torch+"/lib",
		"-lc10_cuda", "-lc10", "-Xlinker", "-rpath="+torch+"/lib")
	eachTorchMode(t, func(t *testing.T, env []string, _ bool) { newPair(t, env).checkAllocator(t, library) })
}

func TestASidecarMovesAPyTorchTensor(t *testing.T) {
	gputest.RequireReal(t)
	findTorch(t)
	eachTorchMode(t, func(t *testing.T, env []string, expandable bool) {
		t.Parallel()
		const n = 30<<20 + 1
		socket, theirs := socketPair(t)
		defer socket.Close()
		engine := exec.CommandContext(t.Context(), "python3", "-c", engineSource, strconv.Itoa(n))
		engine.Env = append(os.Environ(), env...)
		engine.Stderr = t.Output()
		engine.ExtraFiles = []*os.File{theirs}
		engine.Stdin = bytes.NewReader(noise(0, n))
		stdout, err := engine.StdoutPipe()
		require.NoError(t, errors.Join(err, engine.Start(), theirs.Close()))
		t.Cleanup(func() { _ = engine.Wait() }) // it has been killed by then

		var tensor struct {
			Exported
			Offset int
		}
		output := bufio.NewReader(stdout)
		line, err := output.ReadBytes('\n')
		require.NoError(t, errors.Join(err, json.Unmarshal(line, &tensor)), "%s", line)
		control := make([]byte, sys.RightsSpace(16))
		_, size, _, _, err := socket.ReadMsgUnix(make([]byte, 1), control)
		require.NoError(t, err)
		files := sys.ReceivedFiles(control[:size])
		defer sys.CloseFiles(files...)
		require.Equal(t, expandable, len(files) > 1, "%s", line)

		want := newPair(t, nil, files...).importAndExchange(t, tensor.Exported, tensor.Offset, n)
		require.NoError(t, socket.CloseWrite())
		got := make([]byte, n)
		_, err = io.ReadFull(output, got)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, got), "the engine sees other bytes than were received")
	})
}
