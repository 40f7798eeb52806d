package hip_test

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft/weft/internal/driver/hip"
	"github.com/weft/weft/internal/testutil/ctest"
)

// realHeaders returns the lines that include AMD's headers, and gcc's flags for them.
func realHeaders(t *testing.T) (include string, flags []string) {
	for _, root := range []string{cmp.Or(os.Getenv("ROCM_PATH"), "/opt/rocm"), "/usr"} {
		if _, err := os.Stat(root + "/include/hip/hip_runtime_api.h"); err == nil {
			return "#include <hip/hip_runtime_api.h>\n", []string{"-D__HIP_PLATFORM_AMD__", "-w", "-I" + root + "/include"}
		}
	}
	t.Skip("needs hip_runtime_api.h: install libamdhip64-dev, or set ROCM_PATH")
	return "", nil
}

func TestConstantsAndTypesMatchTheRealHeader(t *testing.T) {
	include, flags := realHeaders(t)
	expressions := ctest.Names(t, hip.ABI, `(\w+) = `)
	for _, typ := range ctest.Names(t, hip.ABI, `(hip\w+);`) {
		expressions = append(expressions, "sizeof("+typ+")", "_Alignof("+typ+")")
	}
	probe := ctest.Print(expressions...)
	assert.Equal(t, ctest.Run(t, include, probe, flags...), ctest.Run(t, hip.ABI, probe))
}

func TestValuesThatDependOnTheVersionMatchTheRealHeader(t *testing.T) {
	include, flags := realHeaders(t)
	var probe strings.Builder
	for _, name := range ctest.Names(t, hip.ABI, `VALUE_OF_(\w+)`) {
		fmt.Fprintf(&probe, "if (VALUE_OF_%[1]s(HIP_VERSION) != %[1]s) puts(%[1]q);\n", name)
	}
	assert.Empty(t, ctest.Run(t, include+hip.ABI, probe.String(), flags...))
}

func TestPrototypesMatchTheRealHeader(t *testing.T) {
	include, flags := realHeaders(t)
	const probe = `
#define REPORT(result, name, parameters) \
	if (!__builtin_types_compatible_p(__typeof__(name), result parameters)) puts(#name);
HIP_FUNCTIONS(REPORT)
#if SINCE_HIP_6(HIP_VERSION)
HIP_NEWER_FUNCTIONS(REPORT)
#endif
`
	assert.Empty(t, ctest.Run(t, include+"#include <hsa/hsa_ext_amd.h>\n"+hip.ABI, probe, flags...))
}
