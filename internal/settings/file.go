package settings

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A settings file is a stored format: every later release must read what this one
// reads, and alike. testdata/first-format.env holds it to that.

// entry is a value in a settings file.
type entry struct {
	text string
	line int
}

var lineEnd = regexp.MustCompile(`\r\n|\r|\n`)

// readFile returns a settings file's values by name. An empty path has none.
func readFile(path string) (map[string]entry, error) {
	if path == "" {
		return nil, nil
	}
	text, err := ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	entries, err := parseFile(text)
	if err != nil {
		return nil, fmt.Errorf("%s, %w", path, err)
	}
	return entries, nil
}

// parseFile's errors quote no more than a name, since a line may hold a secret.
func parseFile(text string) (map[string]entry, error) {
	entries := map[string]entry{}
	for i, line := range lineEnd.Split(text, -1) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		parts := assignment.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("line %d: expected WEFT_NAME=value, or a comment after #", i+1)
		}
		name := strings.ToUpper(parts[2])
		value, err := parseAssignment(name, parts)
		switch earlier, repeated := entries[name]; {
		case err != nil:
			return nil, fmt.Errorf("line %d: %s: %w", i+1, name, err)
		case repeated && earlier.text != value:
			return nil, fmt.Errorf("line %d: %s has another value on line %d: remove one", i+1, name, earlier.line)
		case name == File:
			return nil, fmt.Errorf("line %d: %s can only be set in the environment", i+1, name)
		}
		entries[name] = entry{value, i + 1}
	}
	return entries, nil
}

// ErrNotText is ReadText's error for a binary file, or text in another encoding.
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
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil || !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return "", ErrNotText
	}
	return text, nil
}
