package gpucopy

import (
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct/internal/regcache"
)

const (
	// pinAfter is the number of uses at which memory is page-locked. Locking costs about as much as
	// two pageable copies.
	pinAfter = 2
	// minPinned is the length below which a copy gains nothing from page-locking.
	minPinned = 16 << 10
)

// pins page-locks host allocations that a GPU copies repeatedly. Page locks belong to the process, so
// all workers share one pins, with the limits of the first worker.
type pins struct {
	cache  *regcache.Cache[struct{}]
	device atomic.Int64 // a device that already has a context; a lock serves all devices
}

var (
	pinsMu       sync.Mutex
	pinsByVendor = map[accel.Vendor]*pins{}
)

func pinsOf(vendor accel.Vendor, driver accel.Driver, limits regcache.Limits, logger *slog.Logger) *pins {
	pinsMu.Lock()
	defer pinsMu.Unlock()
	if p := pinsByVendor[vendor]; p != nil {
		return p
	}
	p := new(pins)
	p.device.Store(anyDevice)
	p.cache = regcache.New(regcache.Config[struct{}]{
		Limits: limits, Logger: logger, After: pinAfter, Background: true,
		Register: func(a regcache.Allocation) (struct{}, error) {
			err := driver.Pin(int(p.device.Load()), a.Base, a.Size)
			if err != nil {
				logger.Debug("weft: host memory is not pinned", "bytes", a.Size, "cause", err)
			}
			return struct{}{}, err
		},
		Deregister: func(a regcache.Allocation, _ struct{}) error { return driver.Unpin(int(p.device.Load()), a.Base) },
	})
	pinsByVendor[vendor] = p
	return p
}

// use returns the cache entry that keeps b page-locked, or nil. The copy works either way.
func (p *pins) use(device int, b ucm.Buffer) *regcache.Entry[struct{}] {
	if b.Len() < minPinned {
		return nil
	}
	if a, known := regcache.Identify(b); !known || a.Pinned {
		return nil
	}
	p.device.CompareAndSwap(anyDevice, int64(device))
	entry, _ := p.cache.Acquire(b)
	return entry
}
