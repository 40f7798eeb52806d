package settings

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// shellValues has sh evaluate each line, and returns what WEFT_TOKEN is then. The
// shell has no PATH and an empty directory, so a line can start no program.
func shellValues(t *testing.T, lines []string) []string {
	var script strings.Builder
	script.WriteString("PATH=/nonexistent\n")
	for _, line := range lines {
		quoted := "'" + strings.ReplaceAll(line, "'", `'\''`) + "'"
		fmt.Fprintf(&script, "unset WEFT_TOKEN; command eval %s 2>/dev/null; printf '%%s\\0' \"$WEFT_TOKEN\"\n", quoted)
	}
	sh := exec.CommandContext(t.Context(), "sh")
	sh.Dir, sh.Env, sh.Stdin = t.TempDir(), []string{"HOME=/home/user", "a=expanded"}, strings.NewReader(script.String())
	out, err := sh.Output()
	require.NoError(t, err)
	values := strings.Split(string(out), "\x00")
	require.Len(t, values, len(lines)+1)
	return values
}

func TestALineIsRefusedOrMeansWhatItDoesToAShell(t *testing.T) {
	pieces := []string{"", "a", " ", "#", "$", "'", `"`, `\`, "`", "~", ":", "=", ";", "&", "(", "{a}", "*", "\u00a0"}
	var texts []string
	for _, a := range pieces {
		for _, b := range pieces {
			for _, c := range pieces {
				texts = append(texts, a+b+c, "a"+a+b+c, `"`+a+b+c+`"`, "'"+a+b+"'"+c)
			}
		}
	}
	var accepted, values []string
	for _, text := range texts {
		text = strings.TrimRight(text, " \u00a0") // Weft drops any kind of space at the end of a line
		for _, start := range []string{"WEFT_TOKEN=", "export WEFT_TOKEN="} {
			entries, err := parseFile(start + text)
			if err == nil {
				accepted = append(accepted, start+text)
				values = append(values, entries[Token].text)
			}
		}
	}
	require.Greater(t, len(accepted), 5000)
	for i, theirs := range shellValues(t, accepted)[:len(accepted)] {
		require.Equal(t, Clean(theirs), values[i], "%q", accepted[i])
	}
}

func TestShellSyntaxIsRefusedWithItsLineAndCause(t *testing.T) {
	for line, want := range map[string]error{
		"WEFT_TOKEN=${hunter2}":                errExpansion,
		`WEFT_TOKEN="x$hunter2"`:               errExpansion,
		"export WEFT_TOKEN=$(cat hunter2)":     errExpansion,
		"WEFT_TOKEN=`cat hunter2`":             errExpansion,
		"WEFT_TOKEN_FILE=~/hunter2":            errTilde,
		"export WEFT_TOKEN={hunter2,x}":        errBraces,
		`WEFT_TOKEN=hunter2\ x`:                errBackslash,
		`WEFT_TOKEN="hunter2\"x"`:              errBackslash,
		"WEFT_TLS=sm,\\\nhunter2":              errBackslash,
		"WEFT_TOKEN='hunter2\nx'":              errOpenQuote,
		`WEFT_TOKEN="hunter2"x`:                errJoinedQuote,
		`WEFT_TOKEN=x'hunter2'`:                errJoinedQuote,
		`WEFT_TOKEN=$'hunter2'`:                errJoinedQuote,
		"WEFT_TOKEN=hunter2;":                  errOperator,
		"WEFT_TLS=tcp;WEFT_TOKEN=hunter2":      errOperator,
		`WEFT_JOB="a" && WEFT_TOKEN=hunter2`:   errOperator,
		"export WEFT_JOB=a WEFT_TOKEN=hunter2": errSecondName,
		"WEFT_TLS=tcp WEFT_TOKEN=hunter2":      errSecondName,
		"WEFT_JOB= WEFT_TOKEN=hunter2":         errSecondName,
		"WEFT_JOB='a' WEFT_TOKEN=hunter2":      errSecondName,
		"WEFT_TOKEN=hunter2 // old":            errWords,
		"export WEFT_TOKEN= hunter2":           errWords,
		"export WEFT_UNMATCHED_BYTES=64 MB":    errWords,
		"export WEFT_TLS=sm tcp":               errWords,
		"WEFT_TOKEN=hunter2\u00a0#x":           errOddComment,
	} {
		_, err := parseFile("# a comment ends at its line \\\n" + line)
		require.ErrorIs(t, err, want, line)
		assert.Regexp(t, "^line 2: WEFT_", err.Error())
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestLinesWithOneMeaningAreRead(t *testing.T) {
	for line, want := range map[string]string{
		`WEFT_TOKEN='$a "b" \c ~;'`:             `$a "b" \c ~;`,
		`export WEFT_TOKEN="it's 5$ \o/" # $x'`: `it's 5$ \o/`,
		"WEFT_TOKEN=a+b/c~d$":                   "a+b/c~d$",
		"WEFT_TOKEN = abc=":                     "abc=",
		"export WEFT_TOKEN = 'a b'":             "a b",
		"WEFT_ADVERTISE=[::1]:7, node0":         "[::1]:7, node0",
		`WEFT_TLS="^rc; ud"`:                    "^rc; ud",
		"WEFT_LINGER=2 minutes":                 "2 minutes",
		"WEFT_UNMATCHED_BYTES=1.5 MB # each":    "1.5 MB",
		"WEFT_PORTS=7000 - 7015":                "7000 - 7015",
	} {
		entries, err := parseFile(line)
		require.NoError(t, err, line)
		require.Len(t, entries, 1)
		for _, e := range entries {
			assert.Equal(t, want, e.text)
		}
	}
}
