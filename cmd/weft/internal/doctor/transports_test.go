package doctor

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/driver/nvml"
	"github.com/weft/weft/internal/settings"
	"github.com/weft/weft/internal/testutil/gdrtest"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/hiptest"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
	"github.com/weft/weft/uct"
)

func TestFaultyTransfers(t *testing.T) {
	shm := transferTest{Transport: "shm", Memory: memtype.Host}
	cma := transferTest{Transport: "cma", MessageTransport: "shm", Direct: true, Memory: memtype.Host}
	for side, c := range map[string]struct {
		trial transferTest
		want  want
	}{
		"crashes":  {shm, want{Broken, "the driver has a bug", "WEFT_TLS=^shm"}},
		"hangs":    {shm, want{Broken, "no answer after 100ms", "WEFT_TLS=^shm"}},
		"corrupts": {shm, want{Broken, "wrong data: byte 4194308 of a message of 4194309", "Run no job"}},
		"no-cma":   {cma, want{Warning, "a slower path", "seccomp"}},
	} {
		t.Run(side, func(t *testing.T) {
			m := newMachine(t, text{"proc/self/status": "Seccomp:\t2"}, nil)
			m.SideArgs = []string{side}
			if side == "hangs" {
				m.Timeout = 100 * time.Millisecond
			}
			c.want.check(t, m.transferFinding(c.trial, m.runTransfer(t.Context(), c.trial)))
		})
	}
	assert.Contains(t, newMachine(t, text{"proc/sys/kernel/yama/ptrace_scope": "1"}, nil).cmaRemedy(), "ptrace_scope to 0")
}

func checkOnDoubles(t *testing.T, transports string, want text) {
	t.Setenv(settings.Transports, transports)
	found := text{}
	m := newMachine(t, nil, nil)
	_, opened := m.checkSettings()
	for _, f := range m.checkTransports(t.Context(), opened) {
		found[f.Check+" "+f.Subject] = string(f.Status) + ": " + f.Detail
		assert.Contains(t, []Status{OK, Absent}, f.Status, f)
	}
	for subject, pattern := range want {
		assert.Regexp(t, pattern, found[subject], "%s in %v", subject, found)
	}
}

func TestCUDATransports(t *testing.T) {
	gputest.Require(t)
	if gputest.Real() {
		t.Skip("needs the double's two GPUs")
	}
	gdrtest.Use(t)
	checkOnDoubles(t, "cuda_copy,cuda_ipc,gdrcopy,self", text{
		"transport cuda_copy cuda:0-1": "^ok", "transport cuda_ipc cuda:1-0": "^ok.*rndv_mapped", "transport gdrcopy cuda:0-1": "^ok.*eager",
		"dmabuf cuda:0": "^ok", "dmabuf cuda:1": "^absent", "transport tcp": "^absent.*left out",
	})
}

func TestROCmTransports(t *testing.T) {
	hiptest.On(t, hiptest.LargeBAR, func() {
		checkOnDoubles(t, "rocm_copy,rocm_ipc,rocm_gdr,self", text{
			"transport rocm_copy rocm:0-1": "^ok", "transport rocm_ipc rocm:1-0": "^ok.*rndv_mapped", "transport rocm_gdr rocm:0-1": "^ok.*eager",
			"dmabuf rocm:0": "^ok",
		})
	})
}

func TestHardwareThatGoesUnused(t *testing.T) {
	files := portFiles("mlx5_0", nil)
	files["dev/kfd"] = ""
	bare, equipped := newMachine(t, nil, nil), newMachine(t, files, nil)
	equipped.gpus = []nvml.GPU{{}}
	for name, w := range map[string]want{
		"rdma": {Warning, "would take TCP", "rdma-core"}, "rocm_copy": {Warning, "AMD GPU", "HIP"}, "gdrcopy": {Absent, "missing", "gdrdrv"},
	} {
		unusable := ucp.TransportInfo{Name: name, Err: errors.New("its library is missing")}
		want{status: Absent}.check(t, bare.explainUnusable(unusable))
		w.check(t, equipped.explainUnusable(unusable))
	}
	want{status: Absent}.check(t, bare.dmabufFinding(topic{}, uct.ErrUnsupported))
	want{Warning, "through the host", "nvidia_peermem"}.check(t, equipped.dmabufFinding(topic{}, uct.ErrUnsupported))
	want{Broken, "out of memory", "free memory"}.check(t, bare.dmabufFinding(topic{}, errors.New("out of memory")))

	tests := equipped.transferTests(ucp.TransportInfo{Name: "rdma", Attrs: uct.Attrs{Abilities: uct.Messages, Reach: uct.Network}})
	assert.Equal(t, "[rdma mlx5_0:1 rdma mlx5_0:1 one-sided]", fmt.Sprint(tests))

	equipped.settings.Encrypt = true
	report := equipped.checkTransports(t.Context(), []ucp.TransportInfo{{Name: "rdma"}})
	require.Len(t, report, 1)
	want{Absent, "TLS is on", ""}.check(t, report[0])
}
