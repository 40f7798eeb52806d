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
	conn    *conn // in their place, for memory whose numbers mean something on one conn only
}

// The driver's mappings belong to the process, so all workers share one cache for
// each exporter. Otherwise one worker's stale mapping could fail another's import.
var (
	exportersMu sync.Mutex // taken after imports.mu
	exporters   = map[exporter]*imports{}
)

// shareImports returns the exporter's cache. The caller must leave it.
func shareImports(from exporter, limit int, logger *slog.Logger) *imports {
	exportersMu.Lock()
	defer exportersMu.Unlock()
	c := exporters[from]
	if c == nil {
		c = &imports{from: from, limit: limit, logger: logger, byID: map[slot]*mapping{}}
		exporters[from] = c
	}
	c.sharers++
	return c
}

// join keeps a cache that the caller shares already listed until one more leave.
func (c *imports) join() {
	exportersMu.Lock()
	defer exportersMu.Unlock()
	c.sharers++
}

func (c *imports) leave() {
	exportersMu.Lock()
	defer exportersMu.Unlock()
	c.sharers--
	if c.sharers == 0 {
		delete(exporters, c.from)
	}
}
