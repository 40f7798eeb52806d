package gpuipc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/weft/weft/internal/accel"
	"github.com/weft/weft/uct"
)

// An identity names an allocation by its id, address and size in the process that owns it.
type identity struct {
	id   uint64
	base uintptr
	size int
}

func identify(a accel.Allocation) identity { return identity{a.ID, a.Base, a.Size} }

// conflicts reports whether a and b cannot both be mapped: they are one
// allocation, or the owner freed one of them and reused its addresses.
func (a identity) conflicts(b identity) bool {
	return a.id == b.id || a.base < b.base+uintptr(b.size) && b.base < a.base+uintptr(a.size)
}

// A kind says how a peer opens the memory of a key. Memory without an IPC handle is shared as chunks
// (see accel.Chunk). The owner gives a serial number to each chunk and pool that it exports.
type kind uint8

const (
	byHandle kind = iota // by its IPC handle, or within a process by its address
	chunked              // as consecutive chunks; id is the highest of their serial numbers
	pooled               // by its handle within a pool; id is a serial number
)

// A key names n bytes at offset off of an allocation. Packed, it is
//
//	id, base, size, off, n, pool   8 bytes each, little-endian
//	kind                           1 byte
//	device                         16 bytes
//	handle                         64 bytes
type key struct {
	identity
	off, n int
	pool   uint64 // the pool's serial number, if kind is pooled
	kind   kind
	device uuid
	handle accel.Handle
}

const (
	kindOffset   = 6 * 8
	deviceOffset = kindOffset + 1
	handleOffset = deviceOffset + len(uuid{})
	keyLen       = handleOffset + len(accel.Handle{})
)

func (k *key) AppendKey(dst []byte) []byte {
	for _, word := range [...]uint64{k.id, uint64(k.base), uint64(k.size), uint64(k.off), uint64(k.n), k.pool} {
		dst = binary.LittleEndian.AppendUint64(dst, word)
	}
	dst = append(dst, uint8(k.kind))
	return append(append(dst, k.device[:]...), k.handle[:]...)
}

func (k *key) unpack(packed []byte) error {
	if len(packed) != keyLen {
		return fmt.Errorf("the key is malformed: it has %d bytes, not %d", len(packed), keyLen)
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(packed[8*i:]) }
	k.id, k.base, k.size, k.off, k.n = word(0), uintptr(word(1)), int(word(2)), int(word(3)), int(word(4))
	k.device, k.handle = uuid(packed[deviceOffset:]), accel.Handle(packed[handleOffset:])
	k.pool, k.kind = word(5), kind(packed[kindOffset])
	if k.kind > pooled {
		return errors.New("the key is malformed: its kind is unknown")
	}
	if k.size <= 0 || k.base > math.MaxInt64 || k.n == 0 || uct.CheckRange(k.off, k.n, k.size) != nil {
		return errors.New("the key is malformed: its range is impossible")
	}
	return nil
}
