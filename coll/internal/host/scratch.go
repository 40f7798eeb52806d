package host

import (
	"errors"

	"github.com/weft/weft/coll/internal/fault"
	"github.com/weft/weft/ucm"
	"github.com/weft/weft/ucs/memtype"
)

// scratch is a rank's extra memory. Each part has one Round of the step.Sizes.
type scratch struct {
	input, output scratchPart // stand in for pieces of the caller's buffers
	partial       scratchPart // this rank's partial results, if the output cannot hold them
	incoming      scratchPart // peers' partial results, or a segment that this rank forwards
}

func (s *scratch) parts() []*scratchPart {
	return []*scratchPart{&s.input, &s.output, &s.partial, &s.incoming}
}

// scratchPart is allocated at its first use, and only the pages that calls touch take memory. It
// comes from ucm.Alloc, so that a NIC registers it once, and peers on this host can map it.
type scratchPart struct {
	memory     []byte
	allocation *ucm.Allocation // nil if memory is on the Go heap
}

// get returns the first n bytes, with any content.
func (s *scratchPart) get(h *Backend, n int) []byte {
	if s.memory == nil {
		s.allocate(h)
	}
	return s.memory[:n]
}

func (s *scratchPart) allocate(h *Backend) {
	allocation, err := ucm.Alloc(memtype.Host, h.Layout.Round)
	if err != nil {
		h.Monitor.WarnOnce("collectives use scratch memory that peers cannot map, and that a NIC cannot keep registered", err)
		s.memory = make([]byte, h.Layout.Round)
		return
	}
	s.memory, s.allocation = allocation.Bytes(), allocation
}

// free waits in the background if a stopped peer may still write the memory.
func (s *scratch) free(busy fault.BusyBuffers) error {
	if len(busy) > 0 {
		go func() {
			busy.Wait()
			_ = s.free(nil) // Close has returned, so nobody could take the error
		}()
		return nil
	}
	var errs []error
	for _, part := range s.parts() {
		if part.allocation != nil {
			errs = append(errs, part.allocation.Free())
		}
	}
	return errors.Join(errs...)
}

// ScratchBuffer is memory on the Go heap that calls reuse.
type ScratchBuffer []byte

// Get returns n bytes with any content. They are valid until the next Get.
func (s *ScratchBuffer) Get(n int) []byte {
	if cap(*s) < n {
		*s = make([]byte, n)
	}
	return (*s)[:n]
}
