package doctor

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/testutil/nvmltest"
)

func TestGPUFaults(t *testing.T) {
	t.Setenv("WEFT_NVML_LIBRARY", nvmltest.Build(t, false))
	const log = "4,1,1,-;NVRM: Xid (PCI:0000:af:00): 79, pid=1, GPU has fallen off the bus.\n" +
		"4,2,2,-;NVRM: Xid (PCI:0000:af:00): 13, pid=2, a program's own fault"
	for _, c := range []struct {
		traits string
		files  map[string]string
		want   want
	}{
		{"", nil, want{OK, "0 corrected; no Xid during the checks; 18 links up; in its fabric", ""}},
		{"single-bit=7", nil, want{OK, "7 corrected", ""}},
		{"no-ecc", nil, want{OK, "ECC is off", ""}},
		{"pcie", nil, want{OK, "Double", ""}},
		{"bridge links-down=12", nil, want{OK, "Double", ""}}, // no bridge is fitted
		{"small-bar", nil, want{OK, "Double", ""}},
		{"small-bar", portFiles("mlx5_0", nil), want{Warning, "256 MiB", "Resizable BAR"}},
		{"double-bit=2", nil, want{Broken, "2 uncorrected", "--gpu-reset"}},
		{"row-pending", nil, want{Warning, "next reset", "--gpu-reset"}},
		{"page-pending", nil, want{Warning, "next reset", "--gpu-reset"}},
		{"row-failed", nil, want{Broken, "could not be remapped", "out of service"}},
		{"recovery=1", nil, want{Broken, "asks for a reset", "--gpu-reset"}},
		{"recovery=2", nil, want{Broken, "asks for a reboot", "Reboot"}},
		{"recovery=3", nil, want{Broken, "between GPUs", "Stop"}},
		{"recovery=4", nil, want{Warning, "once its jobs have ended", "--gpu-reset"}},
		{"links-down=2", nil, want{Warning, "2 of its 18", "bridges"}},
		{"links-down=18", nil, want{Warning, "18 of its 18", "bridges"}},
		{"retrained=5", nil, want{Warning, "5 times", "bridges"}},
		{"fabric-waits", nil, want{Broken, "has not joined", "fabricmanager"}},
		{"fabric-failed", nil, want{Broken, "failed to join", "fabricmanager"}},
		{"mig", nil, want{Warning, "MIG", "turn MIG off"}},
		{"xid=48 storm", nil, want{Broken, "Xid 48 during the checks: a double-bit", "--gpu-reset"}},
		{"xid=999", nil, want{Warning, "Xid 999", "catalog"}},
		{"", map[string]string{"dev/kmsg": log}, want{Warning, "Xid 79 in the kernel's log", "Reboot"}},
		{"lost", nil, want{Broken, "fallen off the bus", "Reboot"}},
		{"falls-off", nil, want{Broken, "fallen off the bus", "Reboot"}},
		{"forbidden", nil, want{Warning, "Permissions", "/dev/nvidia"}},
	} {
		t.Run(c.traits, func(t *testing.T) {
			t.Setenv(nvmltest.Traits, c.traits)
			report := newMachine(t, c.files, nil).watchGPUs()()
			require.Len(t, report, 2)
			want{status: OK}.check(t, report[0])
			c.want.check(t, report[1])
		})
	}

	module := map[string]string{"proc/driver/nvidia/version": ""}
	for _, c := range []struct {
		traits string
		files  map[string]string
		want   want
	}{
		{"unloaded", nil, want{Absent, "Not Loaded", ""}},
		{"unloaded", module, want{Warning, "not checked", "libnvidia-ml"}},
		{"mismatch", module, want{Broken, "version mismatch", "reload"}},
		{"no-p2p", nil, want{Warning, "cannot map 0000:af:00.0", "weft topo"}},
	} {
		t.Setenv(nvmltest.Traits, c.traits)
		c.want.check(t, newMachine(t, c.files, nil).watchGPUs()()[0])
	}
}
