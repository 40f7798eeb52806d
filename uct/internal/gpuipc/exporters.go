package gpuipc

import (
	"log/slog"
	"sync"

	"github.com/weft/weft/internal/accel"
)

// An exporter is a process whose memory we map.
type exporter struct {
	vendor  accel.Vendor
	process processID
	conn    *conn // set instead of vendor and process for memory with per-connection serial numbers
}

// The driver's mappings belong to the process, so all workers share one cache for
// each exporter. Otherwise one worker's stale mapping could fail another's import.
var (
	exportersMu sync.Mutex // taken after imports.mu
	exporters   = map[exporter]*imports{}
)

// shareImports returns the exporter's cache, with a reference that the caller must drop by unref.
func shareImports(from exporter, limit int, logger *slog.Logger) *imports {
	exportersMu.Lock()
	defer exportersMu.Unlock()
	c := exporters[from]
	if c == nil {
		c = &imports{from: from, limit: limit, logger: logger, byID: map[cacheKey]*mapping{}}
		exporters[from] = c
	}
	c.refs++
	return c
}

// ref adds a reference to a cache for which the caller already holds one.
func (c *imports) ref() {
	exportersMu.Lock()
	defer exportersMu.Unlock()
	c.refs++
}

func (c *imports) unref() {
	exportersMu.Lock()
	defer exportersMu.Unlock()
	c.refs--
	if c.refs == 0 {
		delete(exporters, c.from)
	}
}
