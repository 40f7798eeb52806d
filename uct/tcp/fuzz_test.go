package tcp

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

// collector keeps all payloads, one after the other.
type collector struct {
	places   bool
	room     []byte
	payloads []byte
}

func (c *collector) Receive(_ uct.Header, payload []byte) {
	c.payloads = append(c.payloads, payload...)
}
func (c *collector) Placed(h uct.Header, n int) { c.Receive(h, c.room[:n]) }

func (c *collector) Place(_ uct.Header, n int) ucm.Buffer {
	if !c.places {
		return ucm.Buffer{}
	}
	c.room = make([]byte, n)
	return ucm.Bytes(c.room)
}

// payloadsOf is the reference implementation of the receiver.
func payloadsOf(stream []byte) (payloads []byte, oversized bool) {
	for len(stream) >= frameHeader {
		n, zeroCopy := int(binary.LittleEndian.Uint32(stream[4:])), stream[2] != 0
		stream = stream[frameHeader:]
		switch {
		case n > maxZeroCopy, n > maxCopy && !zeroCopy:
			return payloads, true
		case n > len(stream) && !zeroCopy:
			return payloads, false
		}
		n = min(n, len(stream))
		payloads, stream = append(payloads, stream[:n]...), stream[n:]
	}
	return payloads, false
}

func FuzzStream(f *testing.F) {
	frame := func(zeroCopy uint8, length uint32, payload string) []byte {
		header := binary.LittleEndian.AppendUint32([]byte{1, 0, zeroCopy, 0}, length)
		return slices.Concat(header, make([]byte, 16), []byte(payload))
	}
	valid := slices.Concat(frame(0, 5, "short"), frame(1, 0, ""), frame(1, 6, "placed"), frame(0, 0, ""))
	for _, last := range [][]byte{frame(0, maxCopy, "cut"), frame(0, maxCopy+1, ""), frame(1, maxZeroCopy, "cut"), frame(1, maxZeroCopy+1, ""), frame(0, 1<<32-1, "")} {
		f.Add(slices.Concat(valid, last), uint8(0), true)
		f.Add(slices.Concat(valid, last), uint8(200), false)
	}
	f.Fuzz(func(t *testing.T, stream []byte, step uint8, places bool) {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		defer unix.Close(ends[0])
		defer unix.Close(ends[1])
		r, got := receiver{fd: ends[0]}, collector{places: places}
		defer r.trim()
		for piece := range slices.Chunk(stream, int(step)+1) {
			_, err = unix.Write(ends[1], piece)
			for found := true; found && err == nil; {
				found, err = r.poll(&got)
			}
			if err != nil {
				break
			}
		}
		want, oversized := payloadsOf(stream)
		require.Equal(t, string(want), string(got.payloads))
		if oversized {
			require.ErrorContains(t, err, "oversized")
		} else {
			require.NoError(t, err)
		}
	})
}
