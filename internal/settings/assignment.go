package settings

import (
	"errors"
	"regexp"
	"slices"
	"strings"
)

// A shell may read a settings file too, so a line must give the same value in both. Weft expands
// nothing, and refuses whatever a shell would expand or run.
//
// Weft accepts a few forms that a shell does not, because each has only one possible meaning:
// space around the =, an unquoted list, and a number followed by its unit.
//
// No error quotes the line, since it may hold a secret.

var assignment = regexp.MustCompile(`(?i)^(export\s+)?(WEFT_[A-Z0-9_]+)([\s\pZ]*)=(.*)$`)

var (
	errOpenQuote   = errors.New("a quote is not closed on this line")
	errJoinedQuote = errors.New("a shell would drop these quotes and join the pieces: put one pair of quotes around the whole value")
	errExpansion   = errors.New("a shell would expand the $ or `, and Weft expands nothing: " +
		"write the value itself, in single quotes if it has that character")
	errBackslash = errors.New("a shell would drop the backslash, or join the next line: " +
		"write the value on one line, in single quotes if it has a backslash")
	errTilde      = errors.New("a shell would expand the ~: write the whole path, or put the value in single quotes")
	errBraces     = errors.New("a shell would expand the braces: put the value in single quotes")
	errOperator   = errors.New("a shell would end the value at ; & | < > ( or ): put one setting on a line, and such a value in single quotes")
	errSecondName = errors.New("a second assignment follows: put one setting on a line")
	errWords      = errors.New("a shell would end the value at the space: put it in quotes, or start a comment with #")
	errOddComment = errors.New("to a shell, only a plain space or a tab before # starts a comment: retype the space")
)

var (
	// expansion matches where a shell substitutes, also within double quotes. Any other $ is literal.
	expansion = regexp.MustCompile("`|" + `\$[\w{(\[@*#?$!-]`)
	// quotedEscape matches the backslashes that a shell drops within double quotes.
	quotedEscape   = regexp.MustCompile(`\\([$\\` + "`" + `]|$)`)
	tilde          = regexp.MustCompile(`(^|:)~`)
	braces         = regexp.MustCompile(`\{.*(,|\.\.).*\}`)
	startingSpace  = regexp.MustCompile(`^\pZ*[ \t]`)
	shellComment   = regexp.MustCompile(`[ \t]#.*`)
	oddComment     = regexp.MustCompile(`[\s\pZ]#`)
	nextAssignment = regexp.MustCompile(`[ \t][A-Za-z_]\w*\+?=`)
	quantity       = regexp.MustCompile(`(?i)^[0-9.]+(?:[\s\pZ]*(?:[a-zµ]+|-)[\s\pZ]*[0-9.]*)+$`)
)

// listSettings are those whose items may have spaces between them.
var listSettings = []string{Transports, NetDevices, Protocols, Advertise}

// parseAssignment returns the value that parts, a match of assignment, give to name.
func parseAssignment(name string, parts []string) (string, error) {
	export, gap, text := parts[1], parts[3], parts[4]
	// After export, a shell takes the first word for the value and goes on. Without
	// it, a shell runs the second word as a command, and sets nothing.
	firstWordOnly := export != "" && gap == ""

	trimmed := strings.TrimSpace(text)
	value := shellComment.ReplaceAllString(text, "")
	var err error
	if startsWithQuote(trimmed) {
		value, err = parseQuoted(trimmed)
	} else {
		err = checkUnquoted(name, value, gap != "", firstWordOnly)
	}
	value = Clean(value) // as Load would, had a shell exported the value
	startsWithSpace := gap == "" && value != "" && startingSpace.MatchString(text)
	if err == nil && startsWithSpace && (firstWordOnly || isFreeText(name)) {
		err = errWords
	}
	return value, err
}

// parseQuoted reads a value that starts with a single or double quote.
func parseQuoted(text string) (string, error) {
	inner, rest, closed := cutQuoted(text)
	rest = shellComment.ReplaceAllString(rest, "")
	double := text[0] == '"'
	switch {
	case double && quotedEscape.MatchString(inner):
		return "", errBackslash
	case !closed:
		return "", errOpenQuote
	case double && expansion.MatchString(inner):
		return "", errExpansion
	case strings.Trim(rest, " \t") == "":
		return inner, nil
	case strings.ContainsAny(rest, ";&|<>()"):
		return "", errOperator
	case nextAssignment.MatchString(rest):
		return "", errSecondName
	}
	return "", errJoinedQuote
}

// checkUnquoted validates an unquoted value. text is what follows the =, without its comment.
func checkUnquoted(name, text string, spaceBeforeEquals, firstWordOnly bool) error {
	value := strings.TrimSpace(text)
	if spaceBeforeEquals {
		text = value // its first word is the value, even if that has an =
	}
	switch {
	case expansion.MatchString(value):
		return errExpansion
	case strings.Contains(value, `\`):
		return errBackslash
	case strings.ContainsAny(value, ";&|<>()"):
		return errOperator
	case nextAssignment.MatchString(text):
		return errSecondName
	case strings.ContainsAny(value, `"'`):
		return errJoinedQuote
	case tilde.MatchString(value):
		return errTilde
	case firstWordOnly && braces.MatchString(value):
		return errBraces
	case oddComment.MatchString(text):
		return errOddComment
	case strings.HasSuffix(name, "_FILE") && strings.Contains(value, pemStart):
		return errNotPath
	case strings.ContainsAny(strings.Trim(text, " \t"), " \t") && (firstWordOnly || !allowsSpaces(name, value)):
		return errWords
	}
	return nil
}

// allowsSpaces reports whether an unquoted value may have several words. That is safe if the
// setting's parser checks each word. In a token or a name, an extra word would go unnoticed.
func allowsSpaces(name, value string) bool {
	if slices.Contains(listSettings, name) {
		return true
	}
	return !isFreeText(name) && quantity.MatchString(value)
}

// isFreeText reports whether nothing checks the setting's value later.
func isFreeText(name string) bool { return name == Token || name == Job }
