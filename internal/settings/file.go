package settings

import (
	"fmt"
	"regexp"
	"strings"
)

// A settings file is a stored format: every later release must read the same values from it.
// testdata/first-format.env checks that.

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
