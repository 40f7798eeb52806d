package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrNotText means that a file is binary, or is text in an unsupported encoding.
var ErrNotText = errors.New("it is not UTF-8 text: save it as UTF-8")

// ReadText returns the text of a small file in UTF-8, or in UTF-16 with a byte-order mark.
// Its errors leave out the path, which may be a secret that was put in the wrong variable.
func ReadText(path string) (string, error) {
	const maxSize = 1 << 20
	var data []byte
	info, err := os.Stat(path)
	switch {
	case err != nil:
	case !info.Mode().IsRegular() && path != os.DevNull:
		err = errors.New("it is read more than once, so it must be a regular file")
	case info.Size() > maxSize:
		err = errors.New("it is larger than " + FormatBytes(maxSize))
	default:
		data, err = os.ReadFile(path)
	}
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if errors.Is(err, fs.ErrNotExist) && strings.IndexAny(path, "~$") == 0 {
		err = fmt.Errorf("%w: %c is not expanded, so give the whole path", err, path[0])
	}
	if err != nil {
		return "", err
	}
	data, err = DecodeText(data)
	if err != nil || !utf8.Valid(data) {
		return "", ErrNotText
	}
	return string(data), nil
}

// DecodeText removes a byte-order mark, and converts UTF-16 that has one to UTF-8.
// Every text file that Weft reads passes through it.
func DecodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || bytes.IndexByte(text, 0) >= 0 {
		return nil, ErrNotText
	}
	return text, nil
}
