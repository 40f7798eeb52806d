package doctor

import (
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/settings"
)

const (
	lockedMemory = unix.RLIMIT_MEMLOCK
	descriptors  = unix.RLIMIT_NOFILE
)

func currentLimit(resource int) uint64 {
	var limit unix.Rlimit
	_ = unix.Getrlimit(resource, &limit) // it fails only for an unknown resource
	return limit.Cur
}

func (m *machine) checkLockedMemory(limit uint64) Finding {
	about := topic{"limit", "locked memory"}
	if limit == unix.RLIM_INFINITY {
		return about.ok("unlimited")
	}
	size := settings.FormatBytes(int(min(limit, 1<<62)))
	capabilities, _ := strconv.ParseUint(m.processStatus("CapEff"), 16, 64)
	switch {
	case len(m.ports) == 0:
		return about.ok(size + ", and there is no RDMA device to need more")
	case capabilities&(1<<unix.CAP_IPC_LOCK) != 0:
		return about.ok(size + ", which CAP_IPC_LOCK lifts")
	}
	return about.finding(Warning, size+": RDMA cannot register more than that, and then copies or fails",
		"Lift it: ulimit -l unlimited, LimitMEMLOCK=infinity under systemd, or --ulimit memlock=-1 for a container.")
}

// checkDescriptors checks the limit on open files. Go's runtime raises the soft limit to the hard
// limit, so the remedy names the hard limit.
func checkDescriptors(limit uint64) Finding {
	const enough = 4096
	about := topic{"limit", "descriptors"}
	if limit >= enough {
		return about.ok(strconv.FormatUint(limit, 10))
	}
	return about.finding(Warning, fmt.Sprintf("%d, and each peer takes several", limit),
		"Raise the hard limit: ulimit -Hn, LimitNOFILE= under systemd, or --ulimit nofile=65536 for a container.")
}
