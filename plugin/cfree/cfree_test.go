//go:build cgo

package cfree_test

import (
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/alloctable"
	"github.com/weft/weft/internal/testutil/ctest"
	_ "github.com/weft/weft/plugin/cfree"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

func buildAllocator(t *testing.T) string {
	ctest.RequireCompiler(t)
	library := filepath.Join(t.TempDir(), "liballocator.so")
	output, err := exec.Command("gcc", "-shared", "-fPIC", "-pthread", "-I.", "-o", library, "testdata/allocator.c").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return library
}

func TestALibraryReportsAFreeFromItsOwnThread(t *testing.T) {
	library := buildAllocator(t)
	memory, err := syscall.Mmap(-1, 0, 8192, syscall.PROT_READ, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	require.NoError(t, err)
	defer func() { assert.NoError(t, syscall.Munmap(memory)) }()
	addr := ucm.Bytes(memory).Pointer()
	_, err = memtype.Hint(addr, len(memory), memtype.Host)
	require.NoError(t, err)
	events := make(chan ucm.Event, 8)
	defer ucm.Subscribe(func(e ucm.Event) { events <- e })()

	require.Zero(t, ctest.Call(t, library, "release", addr+100, 0))
	require.Len(t, events, 1)
	assert.Equal(t, ucm.Event{Kind: ucm.Released, Pointer: addr, Len: len(memory), Type: memtype.Host}, <-events)
	assert.Empty(t, alloctable.Within(addr, len(memory)))

	own, err := ucm.Alloc(memtype.Host, 8)
	require.NoError(t, err)
	defer func() { assert.NoError(t, own.Free()) }()
	<-events
	assert.Equal(t, int(syscall.EINVAL), ctest.Call(t, library, "release", own.Pointer(), 8))
	assert.Equal(t, int(syscall.EINVAL), ctest.Call(t, library, "release", addr, ^uintptr(0)))
	assert.Zero(t, ctest.Call(t, library, "release", 0, 0))
	assert.Empty(t, events)
}

func TestTheSameLibraryRunsInAProgramWithoutWeft(t *testing.T) {
	output := ctest.Run(t, "int release(long, long);", `printf("%d", release(1, 1));`, "-x", "none", buildAllocator(t))
	assert.Equal(t, "-1", output)
}
