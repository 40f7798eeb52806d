package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/cmd/weft/internal/doctor"
	"github.com/weft/weft/internal/testutil/gputest"
	"github.com/weft/weft/internal/testutil/nvmltest"
	"github.com/weft/weft/internal/testutil/rdmatest"
)

// runDoctor returns the exit status, and the findings by check and subject.
func runDoctor(t *testing.T, line string) (int, map[string]doctor.Finding) {
	o := start(t, line+" --json").wait()
	assert.Empty(t, o.stderr)
	findings := map[string]doctor.Finding{}
	for _, f := range decodeLines[doctor.Finding](t, o.stdout, "check subject status detail remedy") {
		findings[f.Check+"/"+f.Subject] = f
	}
	return o.status, findings
}

func TestDoctorPassesAHealthyMachine(t *testing.T) {
	// A job's settings must neither fail the transfers, nor lead them off this host.
	status, found := runDoctor(t, "WEFT_TLS=self,shm,tcp WEFT_ENCRYPT=yes WEFT_ADVERTISE=127.0.0.1:1 WEFT_SPINN=1 doctor")
	assert.Zero(t, status, found)
	for _, name := range []string{"self", "shm", "tcp"} {
		assert.Equal(t, doctor.OK, found["transport/"+name].Status, found["transport/"+name])
	}
	assert.Equal(t, doctor.Absent, found["transport/cma"].Status)
	assert.Contains(t, found["settings/"].Detail, "did you mean WEFT_SPIN?")
	assert.Equal(t, doctor.OK, found["access/listeners"].Status)
}

func TestDoctorFailsOnWhatIsBroken(t *testing.T) {
	o := start(t, "WEFT_SPIN=soon doctor").wait()
	assert.Equal(t, 1, o.status)
	assert.Regexp(t, `^BROKEN +settings +WEFT_SPIN.*\n +-> Correct.*\n\nBroken: 1. Warnings: 0.\n$`, o.stdout)
	start(t, "doctor --timeout 0").wait().assertFailed(t, "--timeout")

	withDouble := "WEFT_TLS=self WEFT_NVML_LIBRARY=" + nvmltest.Build(t, true) + " "
	status, found := runDoctor(t, withDouble+"NVML_DOUBLE=double-bit WEFT_CUDA_LIBRARY=/absent doctor")
	assert.Equal(t, 1, status)
	assert.Equal(t, doctor.OK, found["gpu/0000:3b:00.0"].Status)
	assert.Contains(t, found["gpu/0000:af:00.0"].Detail, "uncorrected")

	status, found = runDoctor(t, withDouble+"NVML_DOUBLE=hang doctor --timeout 200ms")
	assert.Equal(t, 1, status)
	assert.Contains(t, found["gpu/"].Detail, "no answer")
}

func TestDoctorOnRealDevices(t *testing.T) {
	line, want := "WEFT_TLS=^rdma doctor", `ok +gpu .*\n(.*\n)*ok +transport cuda_ipc`
	if rdmatest.Enabled() {
		line, want = "WEFT_TLS=rdma doctor", `ok +port .*\n(.*\n)*ok +transport rdma .* one-sided`
		if os.Getenv("WEFT_TEST_RDMA") == "vm" { // each port takes seconds there
			line = "WEFT_NET_DEVICES=lo,rxe0 " + line
		}
	} else {
		gputest.RequireReal(t)
	}
	o := start(t, line).wait()
	t.Log("\n" + o.stdout)
	require.Zero(t, o.status, o.stderr)
	assert.Regexp(t, want, o.stdout)
}
