package gpuipc

import (
	"errors"
	"os"
	"sync"

	"github.com/weft/weft/internal/accel"
)

// A span is a range of the peer's addresses.
type span struct {
	base uintptr
	size int
}

// mirrors reserves as many addresses here as the peer has around its chunks. Each chunk
// is then mapped once, at its own offset, and any run of them is contiguous however the
// peer's range grows and shrinks.
type mirrors struct {
	files accel.FileSharer

	mu   sync.Mutex
	open map[mirrorKey]*mirror
}

type mirrorKey struct {
	span
	device int
}

type mirror struct {
	local  uintptr
	chunks int
}

func (ms *mirrors) enter(of mirrorKey) (uintptr, error) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	m := ms.open[of]
	if m == nil {
		local, err := ms.files.Reserve(of.device, of.size)
		if err != nil {
			return 0, err
		}
		m = &mirror{local: local}
		ms.open[of] = m
	}
	m.chunks++
	return m.local, nil
}

func (ms *mirrors) leave(of mirrorKey) error {
	ms.mu.Lock()
	m := ms.open[of]
	m.chunks--
	if m.chunks > 0 {
		ms.mu.Unlock()
		return nil
	}
	delete(ms.open, of)
	ms.mu.Unlock()
	return ms.files.Unreserve(of.device, m.local, of.size)
}

// A chunk is virtual memory of the peer's. It never changes.
type chunk struct {
	identity
	reserved span
	file     *os.File
	mirrors  *mirrors
}

func (c *chunk) open(device int) (uintptr, func() error, error) {
	if c.file == nil {
		return 0, nil, errNoFile
	}
	ms, of := c.mirrors, mirrorKey{c.reserved, device}
	base, err := ms.enter(of)
	if err != nil {
		return 0, nil, err
	}
	local := base + (c.base - c.reserved.base)
	if err := ms.files.MapChunk(device, local, c.size, c.file); err != nil {
		return 0, nil, errors.Join(err, ms.leave(of))
	}
	return local, func() error { return errors.Join(ms.files.UnmapChunk(device, local, c.size), ms.leave(of)) }, nil
}
