package gdr_test

import (
	"cmp"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/weft/weft/internal/driver/gdr"
	"github.com/weft/weft/internal/testutil/ctest"
)

func TestOurDeclarationsMatchTheRealHeader(t *testing.T) {
	header := cmp.Or(os.Getenv("GDRCOPY_HOME"), "/usr") + "/include/gdrapi.h"
	if _, err := os.Stat(header); err != nil {
		t.Skip("needs gdrapi.h: set GDRCOPY_HOME")
	}
	include := fmt.Sprintf("#include %q\n", header)
	layout := ctest.Print("GPU_PAGE_SIZE", "sizeof(gdr_mh_t)", "sizeof(gdr_info_v2_t)",
		"offsetof(gdr_info_v2_t, va)", "offsetof(gdr_info_v2_t, mapped_size)")
	assert.Equal(t, ctest.Run(t, include, layout), ctest.Run(t, gdr.ABI, layout))

	const prototypes = `
#define REPORT(result, name, parameters) \
	if (!__builtin_types_compatible_p(__typeof__(name), result parameters)) puts(#name);
GDR_FUNCTIONS(REPORT)
`
	assert.Empty(t, ctest.Run(t, include+gdr.ABI, prototypes))
}
