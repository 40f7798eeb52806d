package ring

import (
	"bytes"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/uct"
)

type lastMessage struct {
	uct.Receiver
	header  uct.Header
	payload []byte
}

func (l *lastMessage) Receive(h uct.Header, payload []byte) {
	l.header, l.payload = h, bytes.Clone(payload)
}

func TestCountsWrap(t *testing.T) {
	mem := make([]byte, Size)
	w, r := NewWriter(mem), NewReader(mem, func() {})
	r.SetReplyWriter(&w)
	near := position{slots: math.MaxUint32 - 300, bulk: math.MaxUint32 - bulkSize + 1}
	w.head, w.tail, r.tail, r.published = near, near, near, near
	w.consumed.Store(near.pack())
	for i := range 1000 {
		h, payload := uct.Header{Kind: 255, Flags: 255, Key: uint64(i)}, bytes.Repeat([]byte{byte(i)}, 1+i*37%9000)
		copy(w.Reserve(len(payload)), payload)
		w.Commit(h)
		var got lastMessage
		for _, want := range []bool{true, false} {
			found, err := r.Poll(&got)
			require.NoError(t, err)
			require.Equal(t, want, found)
		}
		require.Equal(t, lastMessage{header: h, payload: payload}, got)
	}
}

// FuzzContents checks that nothing a peer writes can crash either end.
func FuzzContents(f *testing.F) {
	f.Add([]byte{0xff, 0xff, 0xff, 0, 0, 1, 0, 0}, uint64(math.MaxUint64))
	f.Add([]byte{0, 0x80, 0, 0, 0, 1, 0, 0, 105, 0, 0, 0, 0, 2, 0, 0}, uint64(1<<63))
	f.Fuzz(func(t *testing.T, words []byte, consumed uint64) {
		mem := make([]byte, Size)
		w, r := NewWriter(mem), NewReader(mem, func() {})
		for i := 0; 8*i < len(words); i++ {
			copy(r.slot(uint32(i))[:8], words[8*i:])
		}
		for found := true; found; {
			var got lastMessage
			found, _ = r.Poll(&got)
			require.LessOrEqual(t, len(got.payload), MaxPayload)
		}
		r.SetReplyWriter(&w)
		w.consumed.Store(consumed)
		for i := 0; i < 2*slotCount && w.Reserve(MaxPayload) != nil; i++ {
			w.Commit(uct.Header{})
			_, _ = r.Poll(new(lastMessage))
		}
	})
}
