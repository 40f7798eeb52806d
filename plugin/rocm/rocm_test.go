package rocm_test

import (
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/hiptest"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/ucs/topo"
	"github.com/weft/weft/uct"
	"github.com/weft/weft/uct/ucttest"
)

func TestMain(m *testing.M) { gputest.Main(m) }

func transport(name string) uct.Transport {
	transport, _ := uct.Lookup(name)
	return transport
}

// conform fails where ucttest would skip.
func conform(t *testing.T, name string) {
	iface, err := transport(name).Open(uct.Config{})
	require.NoError(t, err)
	require.NoError(t, iface.Close())
	ucttest.Run(t, transport(name))
}

func TestConformanceOfCopy(t *testing.T) {
	hiptest.On(t, hiptest.SmallBAR, func() { conform(t, "rocm_copy") })
}

func TestConformanceOfIPC(t *testing.T) {
	hiptest.On(t, hiptest.SmallBAR, func() { conform(t, "rocm_ipc") })
}

func TestConformanceOfGDR(t *testing.T) {
	hiptest.On(t, hiptest.LargeBAR, func() { conform(t, "rocm_gdr") })
}

func TestWithoutARuntimeEverythingSaysWhyAndCUDAWorks(t *testing.T) {
	gputest.InNewProcess(t, func() {
		t.Setenv("WEFT_HIP_LIBRARY", "libmissing.so")
		_, reason := accel.Open(accel.ROCm)
		require.Error(t, reason)
		for _, name := range []string{"rocm_copy", "rocm_ipc", "rocm_gdr"} {
			_, err := transport(name).Open(uct.Config{})
			assert.ErrorContains(t, err, reason.Error())
		}
		_, err := ucm.Alloc(memtype.ROCm, 1)
		assert.ErrorContains(t, err, reason.Error())
		typ, err := memtype.Detect(ucm.Bytes(make([]byte, 1<<20)).Pointer(), 8)
		require.NoError(t, err)
		assert.Equal(t, memtype.Host, typ)
		assert.Equal(t, []byte("weft"), gputest.Read(t, gputest.Alloc(t, memtype.CUDA, []byte("weft"))))
	})
}

func TestASmallBARFaultsAndHasNoGDR(t *testing.T) {
	hiptest.On(t, hiptest.SmallBAR, func() {
		_, err := transport("rocm_gdr").Open(uct.Config{})
		assert.ErrorContains(t, err, "Resizable BAR")
		device := gputest.Alloc(t, memtype.ROCm, []byte{1})
		debug.SetPanicOnFault(true)
		assert.Panics(t, func() { t.Log(device.As(memtype.Host).Bytes()[0]) })
	})
}

func TestGDRFlushesWritesAndRefusesWhatTheCPUCannotReach(t *testing.T) {
	hiptest.On(t, hiptest.LargeBAR, func() {
		iface, err := transport("rocm_gdr").Open(uct.Config{})
		require.NoError(t, err)
		defer func() { assert.NoError(t, iface.Close()) }()
		copier, host := iface.(uct.Copier), ucm.Bytes(make([]byte, 8))

		device := gputest.Alloc(t, memtype.ROCm, make([]byte, 8))
		require.NoError(t, copier.Copy(host, device))
		assert.Zero(t, hiptest.Call(t, "hip_double_take_hdp_flush"))
		require.NoError(t, copier.Copy(device, host))
		assert.Equal(t, 1, hiptest.Call(t, "hip_double_take_hdp_flush"))
		assert.Zero(t, testing.AllocsPerRun(10, func() { _, _ = copier.Copy(device, host), copier.Copy(host, device) }))

		for cause, dst := range map[string]ucm.Buffer{
			"Resizable BAR":    gputest.Alloc(t, memtype.ROCm, make([]byte, 8), ucm.OnDevice(1)),
			"has not mapped":   ucm.Pointer(hiptest.Make(t, "hipMallocAsync", 8, 0), 8).As(memtype.ROCm),
			"only to and from": gputest.Alloc(t, memtype.ROCmManaged, make([]byte, 8)),
		} {
			err := copier.Copy(dst, host)
			assert.ErrorIs(t, err, uct.ErrUnsupported)
			assert.ErrorContains(t, err, cause)
		}
	})
}

func TestGDRIsPredictedFromTheVendorAndTheBAR(t *testing.T) {
	predict := func(vendor topo.Vendor, bar int64) error {
		gpu := &topo.GPU{Vendor: vendor, Memory: 64 << 30, BAR: bar}
		_, err := transport("rocm_gdr").Predict(uct.Site{Topology: &topo.Topology{GPUs: []*topo.GPU{gpu}}, GPU: gpu})
		return err
	}
	assert.NoError(t, predict(topo.AMD, 64<<30))
	assert.ErrorContains(t, predict(topo.AMD, 256<<20), "Resizable BAR")
	assert.ErrorContains(t, predict(topo.NVIDIA, 64<<30), "no rocm memory")
}
