// Package gdrtest builds a double of libgdrapi, which the real binding loads in
// its place. It reaches GPU memory through the CUDA driver, or that one's double,
// and is as unforgiving as GDRCopy's documentation allows:
//
//   - It pins whole 64 KiB pages, of which the BAR has room for 64 MiB.
//   - A copy needs memory that was there when it was pinned, that is not managed,
//     and that has CU_POINTER_ATTRIBUTE_SYNC_MEMOPS.
//   - A write lands only when its mapping is next read.
//   - A mapping goes before its pin, and a pin before the driver is closed.
//   - It aborts if two threads pin, map or undo those at once.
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

// Counts are the calls that have succeeded.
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
