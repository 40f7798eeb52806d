package peer

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft/weft/coll/internal/op"
	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/ucm"
)

// A server maps each allocation of a requester once, or each chunk if it is virtual memory. A goroutine of the server does
// that, whatever calls the server has made. The mapping lasts until the memory is freed, so a graph can use it too.
//
//	requester                      server
//	map: serial, key         -->   maps the memory, and keeps it mapped
//	                         <--   mapped: serial, address or error
//	drop: serial             -->   lets the mapping go, since the memory has been freed

const (
	// A call waits this long for a new mapping, and then launches its own kernel. The server's driver may be blocked
	// until this call is made. A graph would be slow at every launch, so a capture waits longer.
	mappingTimeout        = 50 * time.Millisecond
	captureMappingTimeout = time.Second
	// sweepInterval is how often the driver is asked whether mapped memory still exists. Nothing reports a cudaFree.
	sweepInterval = 250 * time.Millisecond
)

// mappings has the memory that this rank and one sharer have mapped of each other.
type mappings struct {
	// held is what this rank has mapped, by serial. It belongs to serveMappings, and then to close.
	held      map[uint64]ucphook.BufferRef
	heldCount atomic.Int64

	mu         sync.Mutex // guards the fields below
	exported   map[accel.Chunk]*export
	unanswered map[uint64]*export // by serial
	lastSerial uint64
	chunks     []accel.Chunk // memory that addressOn reuses
	sweeper    *time.Timer   // nil unless a sweep is due
	closed     bool
}

// export is memory that the sharer has been asked to map.
type export struct {
	serial  uint64
	base    uintptr
	askedAt time.Time
	// lastUses has the latest ticket that needs the mapping, by index in accel.PeerWords.Tickets.
	lastUses map[int]uint32

	answered chan struct{} // closes when the next two are set
	address  uint64
	err      error
}

var errMappingLate = errors.New("the other rank has not mapped a buffer in time")

// addressOn returns the address that a sharer has for b, which is contiguous and not empty.
func (res *resources) addressOn(server *sharer, b ucm.Buffer, u usage) (uint64, error) {
	var room [2]*export
	exports, err := res.findExports(room[:0], server, b, u)
	if err != nil {
		return 0, err
	}
	timeout := mappingTimeout
	if u.captured {
		timeout = captureMappingTimeout
	}
	for _, e := range exports {
		if err := e.await(timeout); err != nil {
			return 0, err
		}
		if e.address-uint64(e.base) != exports[0].address-uint64(exports[0].base) {
			return 0, errors.New("the other rank has not mapped the chunks of a buffer side by side")
		}
	}
	return exports[0].address + uint64(b.Pointer()-exports[0].base), nil
}

// await waits for the answer until timeout after the question. So only the first call on that memory waits.
func (e *export) await(timeout time.Duration) error {
	if !op.IsClosed(e.answered) {
		select {
		case <-e.answered:
		case <-time.After(timeout - time.Since(e.askedAt)):
			return errMappingLate
		}
	}
	return e.err
}

// findExports appends the exports that contain b to room, and asks for those that are new.
func (res *resources) findExports(room []*export, server *sharer, b ucm.Buffer, u usage) ([]*export, error) {
	m := &server.mappings
	allocation, err := res.Driver.Query(b.Pointer())
	if err != nil {
		return nil, err
	}
	if u.captured && !allocation.Exportable { // a program may map other memory at that address, and launch the graph again
		return nil, errors.New("a graph has a buffer that is not from cudaMalloc")
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.chunks, err = res.chunksOf(m.chunks[:0], allocation, b)
	if err != nil {
		return nil, err
	}
	swept := false
	for _, chunk := range m.chunks {
		e := m.exported[chunk]
		if e == nil && !swept { // freed memory at the same address would be in the way of the new mapping
			swept = true
			res.sweepLocked(server)
		}
		if e == nil {
			e = res.askLocked(server, chunk)
		}
		if u.ticket != 0 {
			e.lastUses[u.tickets] = u.ticket
		}
		room = append(room, e)
	}
	return room, nil
}

// chunksOf appends the units in which b is mapped.
func (res *resources) chunksOf(room []accel.Chunk, a accel.Allocation, b ucm.Buffer) ([]accel.Chunk, error) {
	files, sharesFiles := res.Driver.(accel.FileSharer)
	switch {
	case a.Exportable:
		return append(room, accel.Chunk{Base: a.Base, Size: a.Size, ID: a.ID}), nil
	case a.Kind != accel.DeviceMemory || !sharesFiles:
		return room, errors.New("a buffer is memory that another process cannot map")
	}
	return files.Chunks(room, a.Device, b.Pointer(), b.Len())
}

func (res *resources) askLocked(server *sharer, chunk accel.Chunk) *export {
	m := &server.mappings
	if m.exported == nil {
		m.exported, m.unanswered = map[accel.Chunk]*export{}, map[uint64]*export{}
	}
	m.lastSerial++
	e := &export{serial: m.lastSerial, base: chunk.Base, askedAt: time.Now(), lastUses: map[int]uint32{}, answered: make(chan struct{})}
	m.exported[chunk] = e
	res.scheduleSweepLocked(server)
	// The key of one byte maps the whole chunk. A key of all its bytes would be refused if ucm.Alloc has rounded the size up.
	key, ref, err := ucphook.Export(server.Endpoint(), nil, ucm.Pointer(chunk.Base, 1))
	if err != nil {
		e.err = err
		close(e.answered)
		return e
	}
	_ = ref.Close() // it only holds the key
	m.unanswered[e.serial] = e
	server.send(mappingMessage{kind: mapMemory, serial: e.serial, text: key})
	return e
}

// onMapped takes the answer of the server.
func (m *mappings) onMapped(reply mappingMessage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.unanswered[reply.serial]
	if e == nil {
		return
	}
	delete(m.unanswered, reply.serial)
	e.address = reply.address
	if reply.address == 0 {
		e.err = fmt.Errorf("the other rank cannot map a buffer: %s", reply.text)
	}
	close(e.answered)
}

func (res *resources) scheduleSweepLocked(server *sharer) {
	m := &server.mappings
	if m.sweeper != nil || len(m.exported) == 0 {
		return
	}
	m.sweeper = time.AfterFunc(sweepInterval, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.sweeper = nil
		if !m.closed {
			res.sweepLocked(server)
			res.scheduleSweepLocked(server)
		}
	})
}

// sweepLocked drops the exports of freed memory, once no launch needs them. It also forgets failures, so that a later call tries again.
func (res *resources) sweepLocked(server *sharer) {
	maps.DeleteFunc(server.mappings.exported, func(chunk accel.Chunk, e *export) bool {
		if op.IsClosed(e.answered) && e.err != nil {
			return time.Since(e.askedAt) >= sweepInterval
		}
		if res.exists(chunk) {
			return false
		}
		for tickets, ticket := range e.lastUses { // memory of a pool is freed in the order of a stream
			if !res.watchdog.hasEnded(tickets, ticket) {
				return false
			}
		}
		server.send(mappingMessage{kind: dropMapping, serial: e.serial})
		return true
	})
}

func (res *resources) exists(chunk accel.Chunk) bool {
	allocation, err := res.Driver.Query(chunk.Base)
	if err != nil {
		return false
	}
	var room [1]accel.Chunk
	now, err := res.chunksOf(room[:0], allocation, ucm.Pointer(chunk.Base, 1))
	return err == nil && now[0] == chunk
}

// close is called when serveMappings has ended, and no kernel runs.
func (m *mappings) close() {
	for _, ref := range m.held {
		_ = ref.Close() // it only returns a mapping to its cache
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	if m.sweeper != nil {
		m.sweeper.Stop()
	}
}
