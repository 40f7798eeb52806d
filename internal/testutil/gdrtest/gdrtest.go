// Package gdrtest builds a test double of libgdrapi, which package gdr loads instead
// of the real library. The double accesses GPU memory through the CUDA driver, or through
// the test double of that driver. It is as strict as GDRCopy's documentation allows:
//
//   - It pins whole 64 KiB pages, of which the BAR has room for 64 MiB.
//   - A copy needs memory that was allocated before the pin was made, that is not
//     managed, and that has CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
//   - A write reaches GPU memory only at the next read through the same mapping.
//   - Memory must be unmapped before it is unpinned, and unpinned before gdr_close.
//   - It aborts the process if two threads pin, unpin, map or unmap at the same time.
//   - With GDR_DOUBLE_NO_MODULE set, gdr_open fails.
package gdrtest

import (
	"embed"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/driver/gdr"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/ctest"
)

//go:embed double
var sources embed.FS

// Counts has the numbers of calls that have succeeded.
type Counts struct{ Pins, Writes, Reads int }

// Use builds the double, and points WEFT_GDRCOPY_LIBRARY at it until the test ends.
func Use(t testing.TB) (counts func() Counts) {
	t.Helper()
	ctest.RequireCompiler(t)
	library := filepath.Join(t.TempDir(), "libgdrapi-double.so")
	require.NoError(t, ctest.Library(library, sources, gdr.ABI))
	t.Setenv(settings.GDRCopyLibrary, library)
	count := func(which uintptr) int { return ctest.Call(t, library, "gdr_double_count", which) }
	return func() Counts { return Counts{Pins: count(0), Writes: count(1), Reads: count(2)} }
}
