//go:build cgo

package cudacopy_test

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/cudatest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/ucttest"
)

func TestMain(m *testing.M) { gputest.Main(m) }

func open(t testing.TB) uct.Copier {
	gputest.Require(t)
	transport, _ := uct.Lookup("cuda_copy")
	iface, err := transport.Open(uct.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, iface.Close()) })
	return iface.(uct.Copier)
}

func finish(pending uct.Pending, err error) error {
	for done := pending == nil; err == nil && !done; {
		done, err = pending.Done()
	}
	return err
}

func TestConformance(t *testing.T) {
	gputest.Require(t)
	transport, _ := uct.Lookup("cuda_copy")
	ucttest.Run(t, transport)
}

func TestCopiesBetweenEveryPairOfDevices(t *testing.T) {
	copier, devices := open(t), len(gputest.Require(t).Devices())
	for i := range devices * devices {
		want := gputest.Noise(i, 5000)
		src := gputest.Alloc(t, memtype.CUDA, want, ucm.OnDevice(i/devices))
		dst := gputest.Alloc(t, memtype.CUDA, make([]byte, len(want)), ucm.OnDevice(i%devices))
		require.NoError(t, finish(copier.StartCopy(dst, src)))
		assert.Equal(t, want, gputest.Read(t, dst))
	}
}

func TestCopiesAnApplicationsMemory(t *testing.T) {
	const n = 4096
	copier, context := open(t), cudatest.NewContext(t)
	for seed, addr := range []uintptr{context.Alloc(n), context.AllocPooled(n)} {
		device, want, got := ucm.Pointer(addr, n).As(memtype.CUDA), gputest.Noise(seed, n), make([]byte, n)
		require.NoError(t, copier.Copy(device, ucm.Bytes(want)))
		require.NoError(t, copier.Copy(ucm.Bytes(got), device))
		assert.Equal(t, want, got)
	}
}

func TestBadCopiesAreRefused(t *testing.T) {
	copier := open(t)
	device, host := gputest.Alloc(t, memtype.CUDA, make([]byte, 8)), ucm.Bytes(make([]byte, 8))
	allocation, err := ucm.Alloc(memtype.CUDA, 8)
	require.NoError(t, err)
	freed := allocation.Buffer()
	require.NoError(t, allocation.Free())

	for _, bad := range []struct {
		dst, src ucm.Buffer
		want     string
	}{
		{device.Sub(0, 4), host, "cannot copy 8 bytes to a buffer of 4"},
		{host, host, "within host memory: unsupported"},
		{host, device.As(memtype.ROCm), "rocm memory: unsupported"},
		{device, freed, "is not cuda memory"},
		{freed, device, "is not cuda memory"},
	} {
		assert.ErrorContains(t, copier.Copy(bad.dst, bad.src), bad.want)
		pending, err := copier.StartCopy(bad.dst, bad.src)
		assert.ErrorContains(t, err, bad.want)
		assert.Nil(t, pending)
	}
}

func TestAnEmptyCopyHasEnded(t *testing.T) {
	pending, err := open(t).StartCopy(ucm.Buffer{}, ucm.Buffer{})
	assert.NoError(t, err)
	assert.Nil(t, pending)
}

func TestCopiesDoNotAllocate(t *testing.T) {
	copier := open(t)
	device, host := gputest.Alloc(t, memtype.CUDA, make([]byte, 8)), ucm.Bytes(make([]byte, 8))
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		if err := errors.Join(copier.Copy(device, host), finish(copier.StartCopy(host, device))); err != nil {
			t.Fatal(err)
		}
	}))
}

func TestManyGoroutinesUnderOneLock(t *testing.T) {
	const goroutines, n = 100, 3000
	copier, device := open(t), gputest.Alloc(t, memtype.CUDA, make([]byte, goroutines*n))
	var workerLock sync.Mutex // represents the worker's lock
	move := func(dst, src ucm.Buffer) error {
		workerLock.Lock()
		defer workerLock.Unlock()
		pending, err := copier.StartCopy(dst, src)
		for done := false; err == nil && !done; done, err = pending.Done() {
			workerLock.Unlock()
			runtime.Gosched()
			workerLock.Lock()
		}
		return err
	}
	var all sync.WaitGroup
	for i := range goroutines {
		all.Go(func() {
			part, want, got := device.Sub(i*n, n), gputest.Noise(i, n), make([]byte, n)
			assert.NoError(t, errors.Join(move(part, ucm.Bytes(want)), move(ucm.Bytes(got), part)))
			assert.Equal(t, want, got)
		})
	}
	all.Wait()
}

// BenchmarkCopy measures what Attrs.Access states.
func BenchmarkCopy(b *testing.B) {
	copier := open(b)
	content := gputest.Noise(0, 64<<20)
	device, pinned := gputest.Alloc(b, memtype.CUDA, content), gputest.Alloc(b, memtype.Host, content, ucm.Pinned())
	for _, route := range []struct {
		name     string
		dst, src ucm.Buffer
	}{
		{"from-pageable", device, ucm.Bytes(content)},
		{"to-pageable", ucm.Bytes(content), device},
		{"from-pinned", device, pinned},
		{"to-pinned", pinned, device},
	} {
		for _, n := range []int{8, 64 << 10, 1 << 20, 64 << 20} {
			b.Run(fmt.Sprint(route.name, "/", n), func(b *testing.B) {
				b.SetBytes(int64(n))
				for b.Loop() {
					if err := finish(copier.StartCopy(route.dst.Sub(0, n), route.src.Sub(0, n))); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
