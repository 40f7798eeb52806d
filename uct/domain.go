package uct

import "github.com/weft/weft/ucm"

// MaxKey is the most bytes that a packed key takes.
const MaxKey = 255

// Domain gives two peers access to each other's memory. Unless it is a Guard, it
// is used between processes of one user only, and need not stop a peer that
// ignores a key's bounds or keeps using a closed one.
type Domain interface {
	Conn

	// Register opens b, which has a known type and is not empty, to the peer.
	// It fails with ErrUnsupported for memory that the transport cannot share,
	// and for a scattered buffer.
	Register(b ucm.Buffer) (Registration, error)
	// Attach unpacks a key from the peer. Any bytes give a Remote or an error.
	Attach(key []byte) (Remote, error)
}

// Guard is a Domain that may serve any peer, since a device checks each access: a
// key reaches only its own bytes, only with its rights, only on this Conn, and not
// at all once Registration.Close has returned. A refused access ends with
// ErrRevoked, and leaves the Conn working.
//
// Its Remote also takes local buffers of the device types in Attrs.Memory, and
// fails with ErrUnsupported for one that it cannot reach. Every Pending ends within
// the keepalive time. A put that has ended is visible to the peer's CPU and kernels.
// Copies that are under way together may take effect in any order, with one
// exception: a put that starts before Done has reported the end of the Remote's last
// one takes effect after that, or fails with it. A Remote may be closed before its
// copies end. Of the atomics, it may refuse all but Add and CompareAndSwap on 8 bytes
// with ErrUnsupported.
type Guard interface {
	Domain

	// RegisterFor is Register with only these rights, of Get, Put and Atomics.
	RegisterFor(b ucm.Buffer, rights Ability) (Registration, error)
}

// Registration is memory that the peer may reach. It keeps that memory alive.
type Registration interface {
	// AppendKey packs the key that the peer attaches.
	AppendKey(dst []byte) []byte
	Close() error
}

// Remote is memory of the peer's. A method whose ability the transport lacks
// fails with ErrUnsupported, and an access outside it with ErrRange.
type Remote interface {
	Len() int
	// Get copies dst.Len() bytes from offset off to host memory of any layout.
	Get(off int, dst ucm.Buffer) (Pending, error)
	// Put copies host memory of any layout to offset off.
	Put(off int, src ucm.Buffer) (Pending, error)
	// Atomic applies a to the word at offset off, and stores the word's old
	// value in *old before the operation ends.
	Atomic(off int, a Atomic, old *uint64) (Pending, error)
	// Map returns the memory as a buffer of this process, valid until Close.
	Map() (ucm.Buffer, error)
	// Close is called after every copy to or from the memory has ended.
	Close() error
}

// Extent is a range of a Remote.
type Extent struct{ Offset, Len int }

// Batcher is a Remote that reaches many extents faster than by a call for each.
// The extents, in order, are as long together as the local buffer, which is host
// memory of any layout. If they are not, or one is outside the Remote, the call
// fails with ErrRange and copies nothing. The slice is not kept.
type Batcher interface {
	GetExtents(from []Extent, dst ucm.Buffer) (Pending, error)
	PutExtents(to []Extent, src ucm.Buffer) (Pending, error)
}

// Deferrer is a Remote whose copies are cheaper together with those of its Conn's other
// Remotes. Its calls are Get and Put, but the copy may wait until Done is called on it or
// on one of those, and that call ends it. A Remote has one such copy at a time.
type Deferrer interface {
	DeferGet(off int, dst ucm.Buffer) (Pending, error)
	DeferPut(off int, src ucm.Buffer) (Pending, error)
}

// CheckRange returns ErrRange unless n bytes at offset off lie within size.
func CheckRange(off, n, size int) error {
	if off < 0 || n < 0 || off > size-n {
		return ErrRange
	}
	return nil
}
