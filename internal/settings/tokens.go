package settings

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// If a line of a token file, such as a heading, is taken for a token by mistake, anybody who
// guesses that line can connect. Tokens may have any form, so a line is refused if it has the
// syntax of another kind of file, or is much easier to guess than another line. Quotes mark a line
// as a token. No error includes the text of a line.

// ReadTokens returns the lines of a token file that are neither empty nor comments.
func ReadTokens(path string) (tokens []string, err error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", TokenFile, err)
	}
	if tokens, err = parseTokens(text); err != nil {
		return nil, fmt.Errorf("%s: %w", TokenFile, err)
	}
	return tokens, nil
}

// tokenLine is a line that is neither empty nor a comment.
type tokenLine struct {
	number int
	token  string
	quoted bool
}

var (
	errHeading = errors.New("it looks like a heading, a label or markup, which anybody could guess: " +
		"start a comment with #, and put a token of this form in quotes")
	errMoreThanToken = errors.New("it has more than a token: write the token alone, and in quotes if all this is the token")
	errInvisible     = errors.New("it has an invisible character: retype or paste the token again")
)

func parseTokens(text string) ([]string, error) {
	var lines []tokenLine
	for i, text := range lineEnd.Split(text, -1) {
		line, err := parseTokenLine(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
		if line.token != "" {
			line.number = i + 1
			lines = append(lines, line)
		}
	}
	if lines == nil {
		return nil, errors.New("it holds no token")
	}
	var tokens []string
	for _, line := range lines {
		if len(lines) > 1 && isHeading(line.token) {
			return nil, fmt.Errorf("line %d: it is a heading, which anybody could guess: remove it, or start it with #", line.number)
		}
		stronger := func(other tokenLine) bool { return isMuchWeaker(line.token, other.token) }
		if !line.quoted && slices.ContainsFunc(lines, stronger) {
			return nil, fmt.Errorf("line %d: %w", line.number, errHeading)
		}
		tokens = append(tokens, line.token)
	}
	return tokens, nil
}

var (
	tokenComment = regexp.MustCompile(`(^|[\s\pZ])#.*`)
	// markup matches words that are set off, as in [tokens], tokens:, **Tokens**, ```sh or ${TOKEN}.
	markup = regexp.MustCompile("^(?:[\\[<{(`*$%;]|//|/\\*|--|==)[^\\pL\\pN]*(.*?)[^\\pL\\pN]*$|^(.*):$")
	// columnName matches what is left of a table of tokens that has no rows.
	columnName = regexp.MustCompile(`(?i)^(?:weft[_-]?)?tokens?$`)
	// pair matches NAME=value and name:value, but not the padding of base64.
	pair = regexp.MustCompile(`^([A-Za-z][\w.-]{2,})(=|[:,;])([^=].*)?$`)
	// cell matches a token that is one cell of a table's row.
	cell = regexp.MustCompile(`(?:^|[,;])[\w+/=-]{20,}[,;]|[,;][\w+/=-]{20,}$`)
	// wrapped matches a token with the punctuation of JSON, Markdown or a word processor around it.
	wrapped = regexp.MustCompile("^`.*`$" + `|^[“‘]|^[\[{]['"].*[\]}],?$|^[\[<][\w+/=,-]+[\]>]$`)
)

// parseTokenLine returns an empty token for a line that has none.
func parseTokenLine(text string) (tokenLine, error) {
	if startsWithQuote(text) {
		inner, rest, closed := cutQuoted(text)
		if !closed {
			return tokenLine{}, errors.New("a quote is not closed")
		}
		if strings.TrimSpace(tokenComment.ReplaceAllString(rest, "")) != "" || strings.HasPrefix(rest, "#") {
			return tokenLine{}, errMoreThanToken
		}
		return tokenLine{token: strings.TrimSpace(inner), quoted: true}, nil
	}
	token := strings.TrimSpace(tokenComment.ReplaceAllString(text, ""))
	var err error
	switch {
	case token == "":
	case assignment.MatchString(token):
		err = fmt.Errorf("write the token alone, or name this file in %s", File)
	case strings.ContainsFunc(token, unicode.IsSpace):
		err = errors.New("start a comment with #, and put a token that has a space in quotes")
	case strings.ContainsFunc(token, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }):
		err = errInvisible
	case isMarkup(token):
		err = errHeading
	case isPair(token) || cell.MatchString(token) || wrapped.MatchString(token):
		err = errMoreThanToken
	}
	return tokenLine{token: token}, err
}

// isMarkup reports whether text is no token even if the file has nothing else.
func isMarkup(text string) bool {
	if len(wordsOf(text)) == 0 || columnName.MatchString(text) {
		return true
	}
	m := markup.FindStringSubmatch(text)
	return m != nil && isReadable(m[1]+m[2])
}

// isPair reports whether text has the form NAME=value or name:value. A random token may contain
// such a sign, but rarely starts with a readable name.
func isPair(text string) bool {
	m := pair.FindStringSubmatch(text)
	if m == nil {
		return false
	}
	name, sign, value := m[1], m[2], m[3]
	if isHeading(name) {
		return true
	}
	firstWord := wordsOf(name)[0]
	return sign == "=" && value != "" && isReadable(name) && plainWord.MatchString(firstWord)
}

var headingWords = regexp.MustCompile(`(?i)^(?:weft|auth|access|shared|api|tokens?|secrets?|keys?|passwords?|names?|values?|file|list)+$`)

// isHeading reports whether text has only words that name a token or its file.
func isHeading(text string) bool { return headingWords.MatchString(strings.Join(wordsOf(text), "")) }

// isMuchWeaker reports whether token is much easier to guess than other.
func isMuchWeaker(token, other string) bool {
	const shortestPassphrase = 20
	switch {
	case isRandom(token):
		return false
	case isRandom(other):
		return true
	}
	length, otherLength := utf8.RuneCountInString(token), utf8.RuneCountInString(other)
	return length < shortestPassphrase && otherLength >= max(shortestPassphrase, length*3/2)
}

func isRandom(token string) bool {
	const shortest = 12
	return utf8.RuneCountInString(token) >= shortest && !isReadable(token) && !label.MatchString(token)
}

var (
	// plainWord matches token, Token, TOKEN, weftTokens, and a word in a script without case.
	plainWord = regexp.MustCompile(`^(?:\p{Lu}{3,16}|\p{Lu}?\p{Ll}{2,16}(?:\p{Lu}\p{Ll}{2,16})*|\p{Lo}+)\d{0,4}$`)
	// label matches a mail address, a name with an acronym such as ProdAPITokens, and a long compound noun.
	label = regexp.MustCompile(`^(?:[\w.+-]+@[a-z0-9-]+(?:\.[a-z]{2,})+|(?:[A-Z]?[a-z]{2,12})?[A-Z]{2,5}(?:[A-Z][a-z]{2,12})+\d{0,4}|\p{Lu}\p{Ll}+)$`)
	// shortPart matches a number, a date's part, or an abbreviation such as k8s.
	shortPart = regexp.MustCompile(`^(?:\d{1,8}|[\pL\pN]{1,5})$`)
	// oddSign matches what people do not put between the words of a heading.
	oddSign = regexp.MustCompile(`[\pL\pN][!$%^*?~@<>{}\\]+[\pL\pN]`)
)

// isReadable reports whether text is made of words and numbers, as a person writes them.
func isReadable(text string) bool {
	odd := func(word string) bool { return !plainWord.MatchString(word) && !shortPart.MatchString(word) }
	return !oddSign.MatchString(text) && !slices.ContainsFunc(wordsOf(text), odd)
}

func wordsOf(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) })
}
