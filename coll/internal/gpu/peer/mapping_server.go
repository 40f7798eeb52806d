package peer

import (
	"github.com/weft/weft/coll/internal/tags"
	"github.com/weft/weft/internal/ucphook"
	"github.com/weft/weft/internal/wire"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucp"
	"github.com/weft/weft/ucs/memtype"
)

// mappingMessage is one of those that mappings.go shows.
type mappingMessage struct {
	kind    mappingKind
	serial  uint64
	address uint64 // 0 if the memory could not be mapped
	text    []byte // the key, or the error
}

type mappingKind uint8

const (
	mapMemory mappingKind = iota
	mappedMemory
	dropMapping
)

const maxMappingMessage = 512

// send does not wait. If the sharer is lost, the calls that need it fail.
func (s *sharer) send(m mappingMessage) {
	encoded := wire.Writer(nil).Byte(uint8(m.kind)).Uint64(m.serial).Uint64(m.address).Fixed(m.text)
	s.Endpoint().PostSend(tags.GPUMapping, ucm.Bytes(encoded[:min(len(encoded), maxMappingMessage)]))
}

// serveMappings handles the messages of a sharer, until that is lost or the Comm is closed.
func (res *resources) serveMappings(from *sharer) {
	m := &from.mappings
	m.held = map[uint64]ucphook.BufferRef{}
	received := make([]byte, maxMappingMessage)
	for {
		status, err := from.Endpoint().Recv(res.sharing.ctx, tags.GPUMapping, ucp.Exact, ucm.Bytes(received))
		if err != nil {
			return
		}
		in := wire.NewReader(received[:status.Len])
		message := mappingMessage{mappingKind(in.Byte()), in.Uint64(), in.Uint64(), in.Rest()}
		switch message.kind {
		case mapMemory:
			from.send(res.mapFor(from, message))
		case mappedMemory:
			m.onMapped(message)
		case dropMapping:
			_ = m.held[message.serial].Close() // it only returns a mapping to its cache
			delete(m.held, message.serial)
		}
		m.heldCount.Store(int64(len(m.held)))
	}
}

// mapFor returns the reply. It may block in the driver.
func (res *resources) mapFor(from *sharer, request mappingMessage) mappingMessage {
	reply := mappingMessage{kind: mappedMemory, serial: request.serial}
	mapped, ref, err := ucphook.Import(from.Endpoint(), request.text, memtype.CUDA, res.Ordinal)
	if err != nil {
		reply.text = []byte(err.Error())
		return reply
	}
	from.mappings.held[request.serial] = ref
	reply.address = uint64(mapped.Pointer())
	return reply
}

// MappedForSharers returns how many allocations and chunks of other ranks this one keeps mapped for their requests.
// The backend must be ready.
func (b *Backend) MappedForSharers() (count int) {
	for _, other := range b.resources().sharing.all() {
		count += int(other.mappings.heldCount.Load())
	}
	return count
}
