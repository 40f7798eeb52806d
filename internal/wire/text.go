package wire

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"
)

// ErrDamaged means that text has the right prefix, but its encoding or checksum is wrong.
var ErrDamaged = errors.New("it is cut short or damaged")

// Text returns body as URL-safe text: a prefix that names its kind and version,
// and then body and its checksum in base64.
func Text(prefix string, body Writer) string {
	return prefix + base64.RawURLEncoding.EncodeToString(binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
}

// ParseText reads what Text wrote. Its errors never quote the text.
func ParseText(prefix, text string) ([]byte, error) {
	encoded, ok := strings.CutPrefix(strings.TrimSpace(text), prefix)
	if !ok {
		return nil, errors.New("it does not start with " + prefix)
	}
	data, err := base64.RawURLEncoding.Strict().DecodeString(encoded)
	if err != nil || len(data) < crc32.Size {
		return nil, ErrDamaged
	}
	body, sum := data[:len(data)-crc32.Size], data[len(data)-crc32.Size:]
	if crc32.ChecksumIEEE(body) != binary.LittleEndian.Uint32(sum) {
		return nil, ErrDamaged
	}
	return body, nil
}
