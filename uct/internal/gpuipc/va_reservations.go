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

// vaReservations reserves, for each address range that the peer has reserved, a local range of the
// same size. Each chunk is mapped once, at its own offset in the range, so any run of chunks is
// contiguous here however the peer maps and unmaps them.
type vaReservations struct {
	files accel.FileSharer

	mu   sync.Mutex
	open map[reservationKey]*vaReservation
}

type reservationKey struct {
	span
	device int
}

type vaReservation struct {
	local  uintptr
	chunks int
}

func (rs *vaReservations) ref(of reservationKey) (uintptr, error) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	m := rs.open[of]
	if m == nil {
		local, err := rs.files.Reserve(of.device, of.size)
		if err != nil {
			return 0, err
		}
		m = &vaReservation{local: local}
		rs.open[of] = m
	}
	m.chunks++
	return m.local, nil
}

func (rs *vaReservations) unref(of reservationKey) error {
	rs.mu.Lock()
	m := rs.open[of]
	m.chunks--
	if m.chunks > 0 {
		rs.mu.Unlock()
		return nil
	}
	delete(rs.open, of)
	rs.mu.Unlock()
	return rs.files.Unreserve(of.device, m.local, of.size)
}

// A chunk is a piece of the peer's virtual memory. Its fields never change.
type chunk struct {
	identity
	reserved     span
	file         *os.File
	reservations *vaReservations
}

func (c *chunk) open(device int) (uintptr, func() error, error) {
	if c.file == nil {
		return 0, nil, errNoFile
	}
	rs, of := c.reservations, reservationKey{c.reserved, device}
	base, err := rs.ref(of)
	if err != nil {
		return 0, nil, err
	}
	local := base + (c.base - c.reserved.base)
	if err := rs.files.MapChunk(device, local, c.size, c.file); err != nil {
		return 0, nil, errors.Join(err, rs.unref(of))
	}
	return local, func() error { return errors.Join(rs.files.UnmapChunk(device, local, c.size), rs.unref(of)) }, nil
}
