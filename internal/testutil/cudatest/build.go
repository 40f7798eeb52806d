// Package cudatest builds a double of the CUDA driver, which the real binding
// loads in its place, and plays an application that uses CUDA beside Weft.
//
// The double has two GPUs that share 16 GiB, and honours the ordinals in
// CUDA_VISIBLE_DEVICES. Only the first exports DMA-bufs. It is as unforgiving as
// CUDA's documentation allows:
//
//   - Device memory faults if the CPU touches it. Managed memory does not.
//   - A freed address is used again at once, under a new buffer id.
//   - A copy runs only at the third query of a later event, at a synchronize, or
//     when some memory is released. That goes for pageable memory too.
//   - A stream runs by itself, a little late, only as far as its last write of a word or
//     kernel of a collective. Those kernels are the real ones, compiled for the host.
//   - Each context has its own default stream, and each thread its own per-thread stream there.
//   - Releasing memory waits for every stream, and loading a module for those of its context.
//     Meanwhile nothing can be queued, no event made or destroyed, and no device memory allocated.
//     With CUDA_DEVICE_MAX_CONNECTIONS=1, nothing in a context passes
//     a wait for a word that was queued before it. With CUDA_DOUBLE_IMPORTS_WAIT set, an
//     IPC handle does not open during a release either.
//   - A kernel reaches only its own context's memory, and that of enabled peers. Registered
//     host memory has another address on the GPU. A collective's kernel that strays stops its context.
//   - A call needs the right context to be current, and a range within one allocation.
//   - An IPC handle opens in other processes of the same user and PID namespace,
//     but not while an earlier allocation at its address is still mapped there.
//     So does a pointer of a pool, once the pool is exported and imported.
//   - Virtual memory is mapped and unmapped in whole chunks, and needs access granted.
//     Only what was made for descriptors exports one, and nothing that was imported.
//   - The GPUs reach each other's memory, unless CUDA_DOUBLE_NO_PEERS is set.
package cudatest

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/weft/weft/internal/driver/cuda"
)

// LibraryFile is the name of the file that Build makes.
const LibraryFile = "libcuda-double.so"

//go:embed double
var sources embed.FS

// Build compiles the double with gcc in the empty directory dir.
func Build(dir string) (library string, err error) {
	if err := os.CopyFS(dir, sources); err != nil {
		return "", err
	}
	if err := os.CopyFS(filepath.Join(dir, "double"), cuda.DoubleSources); err != nil {
		return "", err
	}
	files, err := fs.Glob(sources, "double/*.c")
	if err != nil {
		return "", err
	}
	flags := []string{"-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-Wall", "-Wextra", "-o", LibraryFile}
	// As on a GPU, a kernel fuses nothing, and faults on a misaligned access.
	flags = append(flags, "-ffp-contract=off", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error")
	gcc := exec.Command("gcc", append(flags, files...)...)
	gcc.Dir = dir
	if output, err := gcc.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the CUDA double: %w\n%s", err, output)
	}
	return filepath.Abs(filepath.Join(dir, LibraryFile))
}
