//go:build cgo

package libnccl

import (
	"cmp"
	"debug/elf"
	"embed"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/ctest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/libtest"
	"github.com/weft/weft/internal/testutil/rdmatest"
)

var (
	//go:embed abi.h
	abi string
	//go:embed testdata
	sources embed.FS
)

func TestMain(m *testing.M) {
	defer gputest.Setup()()
	defer libtest.Setup()()
	m.Run()
}

func library(t *testing.T) string { return filepath.Join(libtest.Dir(t), "libnccl.so.2") }

// scenarios is linked as any NCCL program is.
var scenarios = libtest.Program{
	Sources: sources,
	Headers: map[string]string{"abi.h": abi},
	Flags:   []string{"-Werror=implicit-function-declaration", "-lnccl"},
}

// scenario returns the program's output, with no variable of NCCL's set but those given.
func scenario(t *testing.T, environment []string, args ...string) string {
	gputest.Require(t)
	path := libtest.Dir(t) + ":" + os.Getenv("LD_LIBRARY_PATH")
	command := exec.CommandContext(t.Context(), scenarios.Path(t), args...)
	for _, entry := range os.Environ() {
		if !strings.HasPrefix(entry, "NCCL_") {
			command.Env = append(command.Env, entry)
		}
	}
	command.Env = append(append(command.Env, "LD_LIBRARY_PATH="+path, "HOME="+t.TempDir(), "WEFT_NET_DEVICES=lo"), environment...)
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(output)
}

// runScenarios leaves out those that need the peer kernels, if the driver has none.
func runScenarios(t *testing.T, driver string) {
	names := strings.Fields(scenario(t, nil))
	require.NotEmpty(t, names)
	for _, name := range names {
		if driver != "gpu" || !strings.HasPrefix(name, "peer_") {
			t.Run(name, func(t *testing.T) { t.Log(scenario(t, []string{"WEFT_GPU_DRIVER=" + driver}, name)) })
		}
	}
}

func TestScenarios(t *testing.T) { runScenarios(t, "auto") }

func TestScenariosWithAKernelOnEachRank(t *testing.T) {
	t.Parallel()
	runScenarios(t, "peer")
}

func TestScenariosWithoutPeerKernels(t *testing.T) {
	t.Parallel()
	runScenarios(t, "gpu")
}

const stagedWarning = "a collective on GPU buffers is staged through the host"

// The log names the transport of each endpoint, and why calls are staged.
func TestNCCLsVariablesChangeHowCallsRun(t *testing.T) {
	for _, c := range []struct{ variables, transport, stagedFor string }{
		{"", "shm", ""},
		{"NCCL_PROTO=Simple NCCL_ALGO=Tree", "shm", ""},
		{"NCCL_PROTO=LL NCCL_ALGO=Ring NCCL_P2P_DISABLE=1", "shm", "left out by WEFT_TLS: cuda_ipc"},
		{"NCCL_P2P_DISABLE=1", "shm", "left out by WEFT_TLS: cuda_ipc"},
		{"NCCL_SHM_DISABLE=1 NCCL_P2P_DISABLE=1 NCCL_IB_DISABLE=1 WEFT_NET_DEVICES= NCCL_SOCKET_IFNAME==lo", "tcp", ""},
	} {
		t.Run(cmp.Or(c.variables, "none"), func(t *testing.T) {
			log := scenario(t, strings.Fields(c.variables+" NCCL_DEBUG=TRACE"), "every_call_of_two_ranks")
			transports := ctest.Names(t, log, `endpoint is up.* messages=(\w+)`)
			transports = slices.DeleteFunc(transports, func(name string) bool { return name == "self" })
			assert.Equal(t, []string{c.transport}, slices.Compact(transports))
			if c.stagedFor == "" {
				assert.NotContains(t, log, stagedWarning)
			} else {
				assert.Regexp(t, stagedWarning+".*"+c.stagedFor, log)
			}
		})
	}
}

func TestOneThreadStagesForSeveralGPUs(t *testing.T) {
	const name = "one_thread_drives_several_ranks"
	log := scenario(t, []string{"NCCL_P2P_DISABLE=1"}, name)
	if len(gputest.Require(t).Devices()) == 1 { // ranks that share a process and a GPU need no IPC
		assert.NotContains(t, log, stagedWarning)
		return
	}
	assert.Regexp(t, stagedWarning+".*two GPUs reach each other only with cuda_ipc", log)
}

func TestNCCLDebugPrintsTheVersionAndEachErrorOnce(t *testing.T) {
	assert.NotContains(t, scenario(t, nil, "ranks_disagree"), "weft: nccl")
	output := scenario(t, []string{"NCCL_DEBUG=warn"}, "ranks_disagree")
	assert.Equal(t, 2, strings.Count(output, "NCCL version 2.32.3+weft\n"), output)
	assert.Equal(t, 2, strings.Count(output, "weft: ncclCommGetAsyncError: "), output)
}

// Two ranks share no memory, so they connect by the RDMA device that the site's file allows. As in
// NCCL, the GID index is only for RoCE. Only InfiniBand has partitions, and within a subnet it has no class.
func TestTheSitesConfigurationReachesTheNIC(t *testing.T) {
	fabric, home := rdmatest.NewFabric(t), t.TempDir()
	host := fabric.NewHost()
	host.Add(rdmatest.Config{Name: "mlx5_0", Partitions: []uint16{0xffff, 0x8001}})
	host.Add(rdmatest.Config{Name: "mlx5_1", RoCE: []rdmatest.GID{{Address: netip.MustParseAddr("192.0.2.1")}, {Address: netip.MustParseAddr("2001:db8::1")}}})
	const file = `# The storage network is on mlx5_0.
NCCL_IB_HCA=^=mlx5_0:1
NCCL_IB_GID_INDEX=1
NCCL_IB_TC=106
NCCL_IB_SL=3
NCCL_IB_PKEY=1
NCCL_IB_TIMEOUT=22
NCCL_IB_RETRY_CNT=7
NCCL_DEBUG=VERSION
`
	require.NoError(t, os.WriteFile(filepath.Join(home, ".nccl.conf"), []byte(file), 0o600))
	for variable, want := range map[string]string{
		"NCCL_IB_SL=5":       "mlx5_1: path: GID 1, level 5, class 106, partition 0, timeout 22, retries 7",
		"NCCL_IB_HCA=mlx5_0": "mlx5_0: path: GID 0, level 3, class 0, partition 1, timeout 22, retries 7",
	} {
		variables := []string{variable, "HOME=" + home, "WEFT_VERBS_LIBRARY=" + host.Library, "NCCL_SHM_DISABLE=1", "NCCL_P2P_DISABLE=1"}
		assert.Contains(t, scenario(t, variables, "suspend_and_resume"), "NCCL version")
		assert.Equal(t, []string{want}, slices.Compact(fabric.Journal("path:")))
	}
}

func TestNCCLP2PLevelFollowsTheTopologyFile(t *testing.T) {
	gpus := gputest.Require(t).Devices()
	if len(gpus) == 1 {
		t.Skip("needs two GPUs")
	}
	const machine = `<system version="1">
<cpu numaid="0"><pci busid="%s" class="0x030200"/></cpu>
<cpu numaid="1"><pci busid="%s" class="0x030200"/></cpu>
</system>`
	file := filepath.Join(t.TempDir(), "topo.xml")
	require.NoError(t, os.WriteFile(file, fmt.Appendf(nil, machine, gpus[0].PCI, gpus[1].PCI), 0o600))
	run := func(level string) string {
		return scenario(t, []string{"NCCL_TOPO_FILE=" + file, "NCCL_P2P_LEVEL=" + level}, "suspend_and_resume")
	}
	assert.Regexp(t, "link between CPU sockets.*WEFT_PEER_COPY is node", run("PHB"))
	assert.NotContains(t, run("SYS"), stagedWarning)
}

func TestPropertiesHaveTheIndexThatNVMLGives(t *testing.T) {
	const nvml = `#include <string.h>
#pragma GCC visibility push(default)
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *pci, long *device) { *device = 7; return strcmp(pci, FIRST_GPU); }
int nvmlDeviceGetIndex(long device, unsigned *index) { *index = device; return 0; }`
	gpus := gputest.Require(t).Devices()
	path := filepath.Join(t.TempDir(), "nvml.so")
	source := fstest.MapFS{"double/nvml.c": {Data: []byte(nvml)}}
	require.NoError(t, ctest.Library(path, source, "", fmt.Sprintf("-DFIRST_GPU=%q", gpus[0].PCI)))
	output := scenario(t, []string{"WEFT_NVML_LIBRARY=" + path}, "properties_and_teams")
	assert.Contains(t, output, "NVML's index of GPU 0 is 7")
	if len(gpus) > 1 {
		assert.Contains(t, output, "NVML's index of GPU 1 is -1")
	}
}

// torchImports are the names that libtorch_cuda.so of PyTorch 2.11 takes from NCCL, and those that
// PyTorch 2.13 adds.
const torchImports = `AllGather AllReduce AlltoAll Bcast Broadcast CommAbort CommCount CommDeregister CommDestroy
	CommFinalize CommGetAsyncError CommInitAll CommInitRank CommInitRankConfig CommInitRankScalable CommRegister
	CommShrink CommSplit CommUserRank CommWindowDeregister CommWindowRegister DevCommCreate DevCommDestroy
	GetErrorString GetLastError GetUniqueId GetVersion GroupEnd GroupSimulateEnd GroupStart MemAlloc MemFree Recv
	RedOpCreatePreMulSum RedOpDestroy Reduce ReduceScatter Send
	CommSuspend CommResume CommMemStats PutSignal Signal WaitSignal GetPeerDevicePointer GetLsaMultimemDevicePointer`

func TestTheLibraryExportsNCCLsNamesAndNeedsOnlyLibc(t *testing.T) {
	file, exported := libtest.Open(t, "libnccl.so.2")
	var declared []string
	for _, name := range ctest.Names(t, abi, `\bF\([^,]+, (\w+),`) {
		declared = append(declared, name, "p"+name)
	}
	assert.ElementsMatch(t, append(declared, "weft_c_table_1", "weft_nccl_table_2", "ncclResetDebugInitInternal"), exported)
	for name := range strings.FieldsSeq(torchImports) {
		assert.Contains(t, exported, "nccl"+name)
	}

	soname, err := file.DynString(elf.DT_SONAME)
	require.NoError(t, err)
	assert.Equal(t, []string{"libnccl.so.2"}, soname)
	needed, err := file.ImportedLibraries()
	require.NoError(t, err)
	for _, name := range needed {
		assert.Regexp(t, `^(lib(c|dl|pthread|resolv)\.so|ld-linux)`, name)
	}
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_TLS {
			assert.LessOrEqual(t, segment.Memsz, uint64(64), "dlopen has little static thread-local storage to give")
		}
	}

	var version int32
	assert.Zero(t, ctest.Call(t, library(t), "ncclGetVersion", uintptr(unsafe.Pointer(&version))), "under RTLD_NOW")
	assert.EqualValues(t, versionCode, version)
}

func TestWithoutADriverInitSaysWhy(t *testing.T) {
	t.Setenv("WEFT_CUDA_LIBRARY", "libmissing.so")
	t.Setenv("LD_LIBRARY_PATH", libtest.Dir(t))
	output := ctest.Run(t, abi, `ncclComm_t comm; int failed = ncclCommInitAll(&comm, 1, NULL) == ncclUnhandledCudaError;
		printf("%d %s", failed, ncclGetLastError(NULL));`, "-x", "none", library(t))
	assert.Contains(t, output, "1 weft: ncclCommInitAll: cannot load the CUDA driver: libmissing.so")
}
