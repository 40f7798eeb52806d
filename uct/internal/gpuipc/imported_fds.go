package gpuipc

import (
	"errors"
	"os"
	"sync"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/internal/sys"
	"github.com/weft/weft/uct"
)

// maxFileMappings is the number of chunks in 160 GiB of PyTorch's expandable segments.
const maxFileMappings = 8192

var (
	errFreed  = errors.New("it was freed")
	errNoFile = errors.New("its descriptor did not arrive: is this process out of file descriptors?")
)

// importedFDs holds the descriptors that the peer has passed. Each is kept until its memory is freed,
// so that an idle mapping can be dropped and made again.
type importedFDs struct {
	files        accel.FileSharer
	imports      *imports // by the peer's serial numbers
	reservations vaReservations

	mu     sync.Mutex // taken before imports.mu
	chunks map[uintptr]*chunk
	pools  map[uint64]*pool
	latest uint64 // the highest serial number received
}

// onControl handles a control message of any event but freedHandle.
func (g *importedFDs) onControl(n controlMsg) {
	g.mu.Lock()
	defer g.mu.Unlock()
	c, p := g.chunks[n.base], g.pools[n.id]
	switch {
	case n.event == freedFile && c != nil && c.id == n.id:
		g.revoke(c)
	case n.event == freedFile && p != nil:
		delete(g.pools, n.id)
		p.revoke()
	case n.event == freedFile:
		g.imports.forget(n.id)
	case n.event == newChunk && n.id > g.latest && n.size > 0 && uct.CheckRange(int(n.base-n.reserved.base), n.size, n.reserved.size) == nil:
		if c != nil {
			g.revoke(c)
		}
		g.chunks[n.base] = &chunk{n.identity, n.reserved, n.file, &g.reservations}
		g.latest = n.id
	case n.event == newPool && n.id > g.latest:
		g.pools[n.id] = &pool{files: g.files, file: n.file}
		g.latest = n.id
	default:
		sys.CloseFiles(n.file)
	}
}

// revoke closes the file first, so that no mapping can be made after the last is dropped.
func (g *importedFDs) revoke(c *chunk) {
	delete(g.chunks, c.base)
	sys.CloseFiles(c.file)
	g.imports.forget(c.id)
}

func (g *importedFDs) has(serial uint64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return serial <= g.latest
}

// acquire appends the mappings of k to held, in order, even if it fails after some.
func (g *importedFDs) acquire(held []*mapping, k *key, device int) ([]*mapping, error) {
	if k.kind == pooled {
		g.mu.Lock()
		p := g.pools[k.pool]
		g.mu.Unlock()
		if p == nil {
			return held, errFreed
		}
		return g.imports.acquire(held, k.identity, device, func() (uintptr, func() error, error) { return p.open(device, k.handle) })
	}
	chunks, err := g.chunksOf(make([]*chunk, 0, 8), k)
	for i := 0; i < len(chunks) && err == nil; i++ {
		c := chunks[i]
		held, err = g.imports.acquire(held, c.identity, device, func() (uintptr, func() error, error) { return c.open(device) })
	}
	return held, err
}

// acquireCached is like acquire, but fails instead of waiting.
func (g *importedFDs) acquireCached(held []*mapping, k *key, device int) ([]*mapping, error) {
	if k.kind == pooled {
		return g.imports.acquireCached(held, k.identity, device)
	}
	chunks, err := g.chunksOf(make([]*chunk, 0, 8), k)
	for i := 0; i < len(chunks) && err == nil; i++ {
		held, err = g.imports.acquireCached(held, chunks[i].identity, device)
	}
	return held, err
}

func (g *importedFDs) chunksOf(chunks []*chunk, k *key) ([]*chunk, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var latest uint64
	for off := 0; off < k.size; {
		c := g.chunks[k.base+uintptr(off)]
		if c == nil || len(chunks) > 0 && c.reserved != chunks[0].reserved {
			return nil, errFreed
		}
		chunks = append(chunks, c)
		latest = max(latest, c.id)
		off += c.size
	}
	if latest != k.id { // a chunk that has replaced another has a higher serial number
		return nil, errFreed
	}
	return chunks, nil
}

// close is called after the last onControl. Mappings that are in use stay valid.
func (g *importedFDs) close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.chunks {
		sys.CloseFiles(c.file)
	}
	for _, p := range g.pools {
		p.revoke()
	}
	clear(g.chunks)
	clear(g.pools)
}

// A pool of the peer's is imported on first use. It is closed once it has been revoked
// and none of its allocations is mapped.
type pool struct {
	files accel.FileSharer

	mu      sync.Mutex
	file    *os.File
	revoked bool
	handle  accel.Pool
	device  int
	users   int
}

func (p *pool) open(device int, h accel.Handle) (uintptr, func() error, error) {
	handle, err := p.ref(device)
	if err != nil {
		return 0, nil, err
	}
	local, err := p.files.ImportPooled(device, handle, h)
	if err != nil {
		return 0, p.unref, err
	}
	return local, func() error { return errors.Join(p.files.Free(device, local), p.unref()) }, nil
}

// ref imports the pool if needed, and adds a user. It runs within an opener, so never concurrently.
func (p *pool) ref(device int) (accel.Pool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.revoked:
		return 0, errFreed
	case p.file == nil:
		return 0, errNoFile
	case p.handle == 0:
		p.mu.Unlock() // revoke must not wait for the driver
		handle, err := p.files.ImportPool(device, p.file)
		p.mu.Lock()
		if err != nil {
			return 0, err
		}
		p.handle, p.device = handle, device
		if !p.revoked {
			p.users = 1 // this reference is dropped by revoke
		}
	}
	p.users++
	return p.handle, nil
}

func (p *pool) unref() error {
	p.mu.Lock()
	p.users--
	last := p.users == 0
	p.mu.Unlock()
	if !last {
		return nil
	}
	return p.files.ClosePool(p.device, p.handle)
}

func (p *pool) revoke() {
	p.mu.Lock()
	defer p.mu.Unlock()
	sys.CloseFiles(p.file)
	p.revoked = true
	if p.handle != 0 {
		go func() { _ = p.unref() }() // closing may wait for the GPU, and fails only if the GPU is lost
	}
}
