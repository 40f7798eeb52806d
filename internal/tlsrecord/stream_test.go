package tlsrecord

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var testSecret = []byte("a secret for these tests")

func noise(seed uint8, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func tcpPair(t *testing.T) (client, server *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	client, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	require.NoError(t, err)
	server, err = listener.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	return client, server
}

func streamOn(t *testing.T, tcp *net.TCPConn, isClient bool) *Stream {
	s, err := NewStream(tcp, NewCiphers(testSecret, isClient))
	require.NoError(t, err)
	return s
}

// limitedSocket takes only so many bytes, and then fails as on a deadline.
type limitedSocket struct {
	sent []byte
	room int
}

func (s *limitedSocket) Write(p []byte) (int, error) {
	n := min(len(p), s.room)
	s.sent = append(s.sent, p[:n]...)
	s.room -= n
	if n < len(p) {
		return n, os.ErrDeadlineExceeded
	}
	return n, nil
}

func limitedWriter() (*streamWriter, *limitedSocket) {
	socket := new(limitedSocket)
	return &streamWriter{socket: socket, cipher: NewCiphers(testSecret, true).Send}, socket
}

// decrypt returns what a reader gets from a connection that carries these bytes and then closes.
func decrypt(t *testing.T, sent []byte) ([]byte, error) {
	client, server := tcpPair(t)
	defer server.Close()
	go func() {
		_, _ = client.Write(sent)
		_ = client.Close()
	}()
	return io.ReadAll(streamOn(t, server, false))
}

func TestAWriteThatStopsAtAnyByteDeliversWhatItCounts(t *testing.T) {
	const first, other = "the first write", "another text"
	for cut := range len(first) + overhead {
		for _, next := range []string{"", first, first + " and more", first[:4], other} {
			w, socket := limitedWriter()
			socket.room = cut
			n, err := w.Write([]byte(first))
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Zero(t, n)
			socket.room = 1 << 10
			n, err = w.Write([]byte(next))
			require.NoError(t, err)
			require.Len(t, next, n)

			got, err := decrypt(t, socket.sent)
			require.NoError(t, err)
			require.Equal(t, next, string(got), "cut after %d bytes", cut)
		}
	}
}

func TestRandomlyInterruptedWritesDeliverWhatTheyCount(t *testing.T) {
	for seed := range uint8(20) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		size := func() int { return random.IntN(1 << random.IntN(19)) }
		data := noise(seed, 1<<19)
		w, socket := limitedWriter()
		var want, rest []byte
		for range 60 {
			if random.IntN(2) == 0 {
				rest = data[size():][:size()]
			}
			socket.room = size()
			n, err := w.Write(rest)
			require.Equal(t, n < len(rest), err != nil)
			want = append(want, rest[:n]...)
			rest = rest[n:]
		}
		got, err := decrypt(t, socket.sent)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got), "seed %d: %d bytes were counted, and %d arrived", seed, len(want), len(got))
	}
}

func TestRetriesGetThroughASocketThatNeverTakesAWholeRecord(t *testing.T) {
	w, socket := limitedWriter()
	rest := noise(1, 3*maxText)
	for range 100 {
		socket.room = 1000
		n, _ := w.Write(rest)
		rest = rest[n:]
	}
	require.Empty(t, rest)
	require.Len(t, socket.sent, 3*(maxText+overhead))
}

func TestAChangedStreamNeverYieldsOtherBytes(t *testing.T) {
	const first, voided, last = "first", "never counted", "last"
	w, socket := limitedWriter()
	socket.room = len(first) + overhead + 5
	_, _ = w.Write([]byte(first))
	_, _ = w.Write([]byte(voided))
	socket.room = 1 << 20
	_, _ = w.Write([]byte(last))
	end := len(socket.sent)
	_, _ = w.Write(make([]byte, maxText)) // With this, a changed length cannot reach past the end.
	require.NotContains(t, string(socket.sent), first)

	// The text and the tag of the void record are ignored.
	firstEnd := len(first) + overhead
	ignoredFrom, ignoredTo := firstEnd+lengthSize, firstEnd+len(voided)+overhead-1
	for i := range end {
		if i >= ignoredFrom && i < ignoredTo {
			continue
		}
		for _, flip := range []byte{1, trailerData ^ trailerVoid} {
			changed := slices.Clone(socket.sent)
			changed[i] ^= flip
			got, err := decrypt(t, changed)
			require.ErrorIs(t, err, ErrForged, "byte %d", i)
			require.Contains(t, []string{"", first}, string(got), "byte %d", i)
		}
	}
	for name, changed := range map[string][]byte{
		"replayed": slices.Concat(socket.sent[:firstEnd], socket.sent),
		"dropped":  socket.sent[firstEnd:],
	} {
		_, err := decrypt(t, changed)
		require.ErrorIs(t, err, ErrForged, name)
	}
}

func TestAnInterruptedReadLosesNothing(t *testing.T) {
	const text = "one record, byte by byte"
	w, socket := limitedWriter()
	socket.room = 1 << 10
	_, _ = w.Write([]byte(text))
	client, server := tcpPair(t)
	s, got := streamOn(t, server, false), make([]byte, len(text))
	for _, b := range socket.sent {
		require.NoError(t, server.SetReadDeadline(time.Now().Add(time.Millisecond)))
		_, err := s.Read(got)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		_, err = client.Write([]byte{b})
		require.NoError(t, err)
	}
	require.NoError(t, server.SetReadDeadline(time.Time{}))
	_, err := io.ReadFull(s, got[:3])
	require.NoError(t, err)

	require.NoError(t, server.SetReadDeadline(time.Now().Add(-time.Second)))
	_, err = s.Read(got[3:])
	require.ErrorIs(t, err, os.ErrDeadlineExceeded, "as on a socket, though bytes are waiting")
	require.NoError(t, server.SetReadDeadline(time.Time{}))
	_, err = io.ReadFull(s, got[3:])
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func TestKeysDifferByDirectionAndChangeWithTheNumber(t *testing.T) {
	client, server := NewCiphers(testSecret, true), NewCiphers(testSecret, false)
	var keys [][]byte
	for _, number := range []uint64{messagesPerKey - 1, messagesPerKey} {
		sealed := client.Send.Seal(nil, number, nil, []byte("text"))
		_, err := client.Receive.Open(nil, number, nil, sealed)
		require.ErrorIs(t, err, ErrForged)
		text, err := server.Receive.Open(nil, number, nil, sealed)
		require.NoError(t, err)
		require.Equal(t, "text", string(text))
		keys = append(keys, client.Send.aead.Seal(nil, make([]byte, 12), nil, nil))
	}
	require.NotEqual(t, keys[0], keys[1])
}
