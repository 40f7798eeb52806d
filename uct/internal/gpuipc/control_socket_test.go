package gpuipc

import (
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/wire"
)

func FuzzControlMessages(f *testing.F) {
	packet := func(e event, id, base, size, reservedSize uint64) []byte {
		return wire.Writer{}.Byte(uint8(e)).Uint64(id).Uint64(base).Uint64(size).Uint64(page).Uint64(reservedSize)
	}
	valid := packet(newChunk, 1, page, page, 2*page)
	for _, seed := range [][]byte{
		valid[1:], slices.Concat(valid, packet(newChunk, 2, page, 2*page, 2*page), packet(freedFile, 2, page, 0, 0)),
		slices.Concat(packet(newPool, 1, 0, 0, 0), packet(freedFile, 1, 0, 0, 0), packet(200, 1, 0, 0, 0)),
		packet(newChunk, 1, 0, page, 2*page), packet(newChunk, 1, page, 3*page, 2*page), packet(newChunk, 1, page, 1<<63, 1<<63),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		data = data[:min(len(data), maxControlMsgs*controlMsgLen)]
		g := &importedFDs{
			imports: &imports{logger: slog.New(slog.DiscardHandler), byID: map[cacheKey]*mapping{}},
			chunks:  map[uintptr]*chunk{}, pools: map[uint64]*pool{},
		}
		defer g.close()
		ours, theirs, err := socketPair()
		require.NoError(t, err)
		defer ours.Close()
		defer theirs.Close()
		taken := 0
		n, err := openControlSocket(ours, func(got controlMsg) { taken++; g.onControl(got) })
		require.NoError(t, err)
		_, err = theirs.Write(data)
		n.catchUp()
		require.NoError(t, n.close())
		require.NoError(t, err)

		assert.Equal(t, len(data)/controlMsgLen, taken)
		for _, c := range g.chunks {
			off := c.base - c.reserved.base
			assert.True(t, c.size > 0 && c.size <= c.reserved.size && off <= uintptr(c.reserved.size-c.size), "%+v", c)
		}
	})
}
