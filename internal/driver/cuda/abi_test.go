package cuda_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/driver/cuda"
	"github.com/weft/weft/internal/testutil/ctest"
)

func includeRealHeader(t *testing.T) string {
	patterns := []string{"/usr/local/cuda/include/cuda.h"}
	if home := os.Getenv("CUDA_HOME"); home != "" {
		patterns = append([]string{home + "/include/cuda.h", home + "/targets/*/include/cuda.h"}, patterns...)
	}
	for _, pattern := range patterns {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return fmt.Sprintf("#include %q\n", found[0])
		}
	}
	t.Skip("needs cuda.h: set CUDA_HOME")
	return ""
}

// declared returns the first group of each match in our header.
func declared(t *testing.T, pattern string) (names []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(cuda.ABI, -1) {
		names = append(names, match[1])
	}
	require.NotEmpty(t, names)
	return names
}

func TestConstantsAndTypesMatchTheRealHeader(t *testing.T) {
	var probe strings.Builder
	for _, constant := range declared(t, `(\w+) = `) {
		fmt.Fprintf(&probe, `printf("%[1]s = %%d\n", %[1]s);`, constant)
	}
	for _, typ := range declared(t, `(CU\w+);`) {
		fmt.Fprintf(&probe, `{ %[1]s v; printf("%[1]s: size %%zu, alignment %%zu, class %%d\n", sizeof v, _Alignof(%[1]s), __builtin_classify_type(v)); }`, typ)
	}
	for typ, fields := range map[string]string{
		"CUstreamBatchMemOpParams": "waitValue.address waitValue.value waitValue.flags writeValue.address writeValue.value writeValue.flags",
		"CUmemLocation":            "type id",
		"CUmemAccessDesc":          "location flags",
		"CUmemAllocationProp":      "type requestedHandleTypes location",
		"CUmemPoolProps":           "allocType handleTypes location",
	} {
		for field := range strings.FieldsSeq(fields) {
			fmt.Fprintf(&probe, `printf("%[1]s.%[2]s at %%zu\n", __builtin_offsetof(%[1]s, %[2]s));`, typ, field)
		}
	}
	assert.Equal(t, ctest.Run(t, includeRealHeader(t), probe.String()), ctest.Run(t, cuda.ABI, probe.String()))
}

func TestPrototypesMatchTheRealHeader(t *testing.T) {
	const probe = `
#define REPORT(name, parameters) \
	if (!__builtin_types_compatible_p(__typeof__(name), CUresult parameters)) puts(#name);
CUDA_FUNCTIONS(REPORT)
CUDA_NEWER_FUNCTIONS(REPORT)
`
	// CUDA 13 no longer declares these, which its library keeps.
	const dropped = `
#if CUDA_VERSION >= 13000
#undef cuStreamUpdateCaptureDependencies
#undef cuGraphAddDependencies
#undef cuGraphRemoveDependencies
CUresult cuCtxCreate_v2(CUcontext *, unsigned, CUdevice);
CUresult cuStreamGetCaptureInfo_v2(CUstream, CUstreamCaptureStatus *, cuuint64_t *, CUgraph *, const CUgraphNode **, size_t *);
CUresult cuStreamUpdateCaptureDependencies(CUstream, CUgraphNode *, size_t, unsigned);
CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode *, const CUgraphNode *, size_t);
CUresult cuGraphRemoveDependencies(CUgraph, const CUgraphNode *, const CUgraphNode *, size_t);
#endif
`
	assert.Empty(t, ctest.Run(t, includeRealHeader(t)+dropped+cuda.ABI, probe))
}

// cuda.h picks a version by defining the bare name as a macro.
func TestSymbolsAreTheVersionsThatTheRealHeaderPicks(t *testing.T) {
	symbols := declared(t, `\bF\((\w+),`)
	var probe strings.Builder
	for _, symbol := range symbols {
		bare, _, _ := strings.Cut(symbol, "_v")
		fmt.Fprintf(&probe, "puts(EXPAND(%s));", bare)
	}
	picked := ctest.Run(t, includeRealHeader(t)+"#define QUOTE(x) #x\n#define EXPAND(x) QUOTE(x)", probe.String())
	// This one is opt-in before CUDA 13. Only it tells the parts of a MIG device apart.
	picked = strings.Replace(picked, "cuDeviceGetUuid\n", "cuDeviceGetUuid_v2\n", 1)
	// CUDA 13 picks versions of these that older drivers lack.
	picked = strings.NewReplacer(
		"cuCtxCreate_v4", "cuCtxCreate_v2",
		"cuStreamGetCtx_v2", "cuStreamGetCtx",
		"cuStreamGetCaptureInfo_v3", "cuStreamGetCaptureInfo_v2",
		"Dependencies_v2", "Dependencies",
	).Replace(picked)
	assert.Equal(t, strings.Fields(picked), symbols)
}
