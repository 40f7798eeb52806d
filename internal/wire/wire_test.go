package wire

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// FuzzReader reads the field types that shape lists, so it covers every decoder that is built from
// them.
func FuzzReader(f *testing.F) {
	valid := Writer{}.Byte(1).Uint64(1 << 63).Int(MaxInt).Bytes([]byte("key")).Strings([]string{"a", ""})
	shape := []byte{0, 1, 2, 3, 4}
	for n := range len(valid) + 1 {
		f.Add(shape, []byte(valid[:n]))
	}
	f.Add([]byte{2}, []byte(Writer{}.Int(-1)))
	f.Fuzz(func(t *testing.T, shape, data []byte) {
		in, again := NewReader(data), Writer{}
		for _, field := range shape {
			switch field % 5 {
			case 0:
				again = again.Byte(in.Byte())
			case 1:
				again = again.Uint64(in.Uint64())
			case 2:
				n := in.Int()
				assert.True(t, n >= 0 && n <= MaxInt)
				again = again.Int(n)
			case 3:
				again = again.Bytes(in.Bytes())
			default:
				again = again.Strings(in.Strings())
			}
		}
		if in.Err() == nil {
			assert.Equal(t, string(data), string(again.Fixed(in.Rest())))
		} else {
			assert.False(t, in.More())
		}
	})
}
