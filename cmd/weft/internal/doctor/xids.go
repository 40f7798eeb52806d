package doctor

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weft/weft/internal/driver/nvml"
)

// xid is one of the errors that NVIDIA's driver reports by number.
type xid struct {
	meaning string
	status  Status
	remedy  string
}

const fixProgram = "This is mostly a program's own fault: run it under compute-sanitizer."

var xids = map[int]xid{
	13:  {"a kernel raised an exception", Warning, fixProgram},
	31:  {"a kernel touched an unmapped address", Warning, fixProgram},
	43:  {"a program's work was stopped after a fault", Warning, fixProgram},
	45:  {"a program's work was torn down", Warning, fixProgram},
	48:  {"a double-bit ECC error", Broken, resetGPU},
	63:  {"bad memory was marked for repair", Warning, resetGPU},
	64:  {"bad memory could not be marked for repair", Broken, replaceGPU},
	74:  {"an NVLink error", Broken, checkLinkHardware},
	79:  {"it fell off the bus", Broken, rebootHost},
	92:  {"many single-bit ECC errors", Warning, replaceGPU},
	94:  {"an ECC error that hit one program", Warning, "Restart that program, and reset the GPU when it is free."},
	95:  {"an ECC error that hit every program", Broken, resetGPU},
	119: {"its firmware did not answer", Broken, resetGPU},
	120: {"its firmware failed", Broken, resetGPU},
}

func lookUpXid(number int) xid {
	if x, known := xids[number]; known {
		return x
	}
	return xid{"an error", Warning, "Look the number up in NVIDIA's Xid catalog."}
}

// checkXids reports a GPU's Xids. An Xid in the kernel's log is only a warning, because the GPU may
// have been reset since.
func checkXids(about topic, g nvml.GPU, logged []loggedXid) (r Report) {
	for _, number := range g.Health.Xids {
		x := lookUpXid(number)
		r = append(r, about.finding(x.status, fmt.Sprintf("Xid %d during the checks: %s", number, x.meaning), x.remedy))
	}
	for _, l := range logged {
		if x := lookUpXid(l.number); strings.HasPrefix(g.PCI, l.slot) && x.remedy != fixProgram && !slices.Contains(g.Health.Xids, l.number) {
			r = append(r, about.finding(Warning, fmt.Sprintf("Xid %d in the kernel's log: %s", l.number, x.meaning), "Unless that was dealt with: "+x.remedy))
		}
	}
	return r
}

type loggedXid struct {
	slot   string // a PCI address without its function
	number int
}

var xidLine = regexp.MustCompile(`NVRM: Xid \((?:PCI:)?([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})[.0-9]*\): (\d+),`)

// loggedXids reads the Xids in the kernel's log, if the log is readable. NVML keeps no history.
func (m *machine) loggedXids() (found []loggedXid) {
	// Package os would wait for the next record in place of returning EAGAIN.
	fd, err := unix.Open(m.path("dev/kmsg"), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	const maxRecords = 1 << 20 // a failing machine may log faster than this reads
	record := make([]byte, 8192)
	for range maxRecords {
		n, err := unix.Read(fd, record)
		if err == unix.EPIPE || err == unix.EINTR { // EPIPE: some records were overwritten
			continue
		}
		if n <= 0 {
			break
		}
		for _, match := range xidLine.FindAllSubmatch(record[:n], -1) {
			number, _ := strconv.Atoi(string(match[2]))
			if l := (loggedXid{string(match[1]), number}); !slices.Contains(found, l) {
				found = append(found, l)
			}
		}
	}
	return found
}
