package tcp

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/weft/weft/ucm"
	"github.com/weft/weft/uct"
)

func TestAnArmedConnectionKeepsOnlyABufferThatHoldsSomething(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	defer unix.Close(ends[1])
	c := &conn{fd: ends[0], sender: sender{fd: ends[0]}, receiver: receiver{fd: ends[0]}}
	defer c.Close()
	for _, wholeFrame := range []bool{false, true} {
		_, err = unix.Write(ends[1], make([]byte, frameHeader/2))
		require.NoError(t, err)
		_, err = c.Poll(new(collector))
		require.NoError(t, err)
		require.Equal(t, uct.WaitRead, c.Arm())
		require.Equal(t, wholeFrame, c.receiver.buffer == nil)
	}
}

func TestALongPayloadStartsACacheLineOfItsWrite(t *testing.T) {
	for _, earlier := range []int{0, 8, 40, 1001, bufferSize - 2*frameHeader} {
		var s sender
		require.NotNil(t, s.Reserve(earlier))
		s.Commit(uct.Header{})
		require.True(t, s.SendZeroCopy(uct.Header{}, ucm.Bytes(make([]byte, alignedFrom))))
		require.Less(t, s.end%64, 8, "after %d bytes", earlier)
		if earlier <= maxCopy {
			payloads, oversized := payloadsOf(s.buffer.B[:s.end])
			require.False(t, oversized)
			require.Len(t, payloads, earlier, "padding carries nothing")
		}
	}
}
