//go:build cgo

package gpu

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// importAndExchange makes the owner import memory that holds the noise of seed 0 at an offset, and
// exchange it with the mapper. It returns the memory's final content.
func (p *pair) importAndExchange(t *testing.T, e Exported, off, n int) []byte {
	whole := callPeer[Memory](t, p.owner, "Import", e)
	require.GreaterOrEqual(t, whole.Len, off+n)
	callPeer[bool](t, p.owner, "Check", Content{whole.sub(off, n), 0})
	p.exchange(t, whole.sub(off, n), p.mapper.alloc(t, malloc, n), "")
	p.owner.free(t, whole)
	return noise(p.seed, n)
}

// The test's own process is the exporter: it has no worker, and only calls the driver.
func TestImportedMemoryIsTransferred(t *testing.T) {
	d := gputest.Require(t).(accel.FileSharer)
	var files []*os.File
	inherit := func(file *os.File, err error) int {
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, file.Close()) })
		files = append(files, file)
		return len(files) - 1
	}
	allocAs := func(how accel.AllocMethod) (ucm.Buffer, []accel.Chunk) {
		addr, free, err := d.(accel.Allocator).AllocAs(0, how, large)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, free()) })
		require.NoError(t, ucm.Copy(ucm.Pointer(addr, large), ucm.Bytes(noise(0, large))))
		chunks, err := d.Chunks(nil, 0, addr, large)
		require.NoError(t, err)
		return ucm.Pointer(addr, large), chunks
	}

	plain := gputest.Alloc(t, memtype.CUDA, noise(0, large))
	handle, err := d.Export(accel.Allocation{Base: plain.Pointer()})
	require.NoError(t, err)

	segment, chunks := allocAs(accel.VirtualMemory)
	byChunks := Exported{ChunkSize: chunks[0].Size}
	for _, c := range chunks {
		byChunks.Files = append(byChunks.Files, inherit(d.ExportChunk(0, c)))
	}

	pooled, chunks := allocAs(accel.SharedPool)
	pool := inherit(d.ExportPool(0, chunks[0].Pool))
	pointer, err := d.ExportPooled(0, chunks[0])
	require.NoError(t, err)

	p := newPair(t, nil, files...)
	check := func(kind string, b ucm.Buffer, e Exported) {
		t.Run(kind, func(t *testing.T) {
			assert.True(t, bytes.Equal(p.importAndExchange(t, e, 0, large), gputest.Read(t, b)))
		})
	}
	check(malloc, plain, Exported{Handle: handle[:]})
	check(virtual, segment, byChunks)
	check(sharedPool, pooled, Exported{Handle: pointer[:], Files: []int{pool}})
}

func TestImportRefusals(t *testing.T) {
	gputest.Require(t)
	null, err := os.Open(os.DevNull)
	require.NoError(t, err)
	defer null.Close()
	handle := make([]byte, 64)
	for want, from := range map[string]ucm.Foreign{
		"name it with IPCHandle":                  {},
		"a handle has 64 bytes, not 63":           ucm.IPCHandle(handle[1:]),
		"a handle has 64 bytes, not 0":            ucm.PoolPointer(null, nil),
		"cuIpcOpenMemHandle":                      ucm.IPCHandle(handle),
		"no memory of 0 chunks":                   ucm.VirtualChunks(2 << 20),
		"no memory of 1 chunks of -1 bytes":       ucm.VirtualChunks(-1, null),
		"chunk 0: invalid argument":               ucm.VirtualChunks(2<<20, nil),
		"chunk 0: cuMemImportFromShareableHandle": ucm.VirtualChunks(2<<20, null),
		"cuMemPoolImportFromShareableHandle":      ucm.PoolPointer(null, handle),
	} {
		_, err := ucm.Import(memtype.CUDA, from)
		assert.ErrorContains(t, err, want)
	}
	_, err = ucm.Import(memtype.Host, ucm.IPCHandle(handle))
	assert.ErrorContains(t, err, "only device memory")
	_, err = ucm.Import(memtype.CUDA, ucm.IPCHandle(handle), ucm.OnDevice(99))
	assert.ErrorContains(t, err, "no device 99")
}
