package settings

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func writeFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "weft.env")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func firstFormat(t testing.TB) string {
	data, err := os.ReadFile("testdata/first-format.env")
	require.NoError(t, err)
	return string(data)
}

func TestTheFirstFormatStillOpensHoweverItWasSaved(t *testing.T) {
	clearEnvironment(t)
	text := firstFormat(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	require.NoError(t, err)
	for _, saved := range []string{
		text, "\ufeff" + text, utf16, strings.TrimSpace(text),
		strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), strings.ReplaceAll(text, "\n", " \t\n"),
		strings.Replace(text, `"8 KB"`, "'8\u00a0KB'", 1),
	} {
		t.Setenv(File, writeFile(t, saved))
		v := load(t, nil)
		assert.Equal(t, []string{"sm", "tcp"}, v.Transports.Names())
		assert.Equal(t, slog.LevelInfo, v.LogLevel)
		assert.Equal(t, [3]time.Duration{50 * time.Microsecond, 2 * time.Second, 30 * time.Second}, [3]time.Duration{v.Spin, v.Linger, v.Keepalive})
		assert.Equal(t, 8192, v.UnmatchedBytes)
		assert.Equal(t, [2]string{"a #secret=", "run#7"}, [2]string{v.Token, v.Job})
		assert.Contains(t, v.UnknownSettings, v.File+", line 12: WEFT_FROM_A_LATER_RELEASE is not a setting: `weft info` lists them")
	}
}

func TestOptionsWinOverTheEnvironmentAndThatOverTheFile(t *testing.T) {
	clearEnvironment(t)
	job := Setting{Name: Job}
	t.Setenv(File, writeFile(t, "WEFT_JOB=file"))
	assert.Equal(t, [2]string{"file", "file"}, [2]string{load(t, nil).Job, job.Text()})
	assert.Empty(t, load(t, map[string]string{Job: ""}).Job)
	t.Setenv(Job, "environment")
	assert.Equal(t, [2]string{"environment", "environment"}, [2]string{load(t, nil).Job, job.Text()})
	assert.Equal(t, "option", load(t, map[string]string{Job: "option"}).Job)
}

func TestABadFileIsNamedWithItsLineAndNoSecret(t *testing.T) {
	clearEnvironment(t)
	for text, want := range map[string]string{
		"\nWEFT_SPIN=soon":                          `line 2: WEFT_SPIN: "soon" is not a duration`,
		"WEFT_TOKEN hunter2":                        "line 1: expected WEFT_NAME=value",
		"# token\r\nhunter2==":                      "line 2: expected WEFT_NAME=value",
		`WEFT_TOKEN="hunter2`:                       "line 1: WEFT_TOKEN: a quote is not closed",
		"WEFT_TOKEN=hunter2\nweft_token=hunter2b":   "line 2: WEFT_TOKEN has another value on line 1",
		"WEFT_SETTINGS_FILE=other":                  "only be set in the environment",
		"WEFT_TOKEN=hunter2\xe9":                    "save it as UTF-8",
		"WEFT_KEY_FILE=-----BEGIN KEY----- hunter2": "the path of a file, not its content",
		strings.Repeat("#", 1<<20+1):                "larger than 1 MiB",
	} {
		path := writeFile(t, text)
		t.Setenv(File, path)
		_, err := Load(nil)
		require.ErrorContains(t, err, want)
		assert.Contains(t, err.Error(), path)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	for path, want := range map[string]string{t.TempDir(): "regular file", filepath.Join(t.TempDir(), "none"): "no such file"} {
		t.Setenv(File, path)
		_, err := Load(nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestTokenFiles(t *testing.T) {
	tokens, err := ReadTokens(writeFile(t, "\ufeff# since May\r\n old  # until June\r\n\r\n'two words'\nnew#1"))
	require.NoError(t, err)
	assert.Equal(t, []string{"old", "two words", "new#1"}, tokens)
	for text, want := range map[string]string{
		"# none\n''\n":        "it holds no token",
		"Our tokens\nhunter2": "line 1: start a comment with #, and put a token that has a space in quotes",
		"\n\"hunter2":         "line 2: a quote is not closed",
		"WEFT_TOKEN=hunter2":  "line 1: write the token alone, or name this file in WEFT_SETTINGS_FILE",
	} {
		_, err = ReadTokens(writeFile(t, text))
		assert.EqualError(t, err, "WEFT_TOKEN_FILE: "+want)
	}
	_, err = ReadTokens("hunter2")
	assert.EqualError(t, err, "WEFT_TOKEN_FILE: no such file or directory")
}

func TestAMisspeltNameGetsASuggestion(t *testing.T) {
	for typed, suggestion := range map[string]string{
		"WEFT_TSL": Transports, "weft_tls": Transports, "WEFT_TRANSPORTS": Transports, "WEFT_NET_DEVICE": NetDevices,
		"WEFT_NETDEVICES": NetDevices, "WEFT_KEEP_ALIVE": Keepalive, "WEFT_LOGLEVEL": LogLevel, "WEFT_LOG": LogLevel,
		"WEFT_TOKNE": Token, "WEFT_PROTOCOL": Protocols,
	} {
		t.Setenv(typed, "hunter2")
		assert.Contains(t, load(t, nil).UnknownSettings, typed+" is not a setting: did you mean "+suggestion+"?")
	}
	t.Setenv("WEFT_TEST_ANYTHING", "1")
	assert.NotContains(t, strings.Join(load(t, nil).UnknownSettings, ""), "ANYTHING")
	assert.Equal(t, NetDevices, suggest("WEFT_SOCKET_IFNAME"))
	assert.Empty(t, suggest("WEFT_BANANA"))
}

func FuzzSettingsFile(f *testing.F) {
	f.Add(firstFormat(f))
	f.Add("WEFT_ADVERTISE=[::1]:7, a\rWEFT_PORTS=1-2\nWEFT_TLS='^rc' \"ud\"\nWEFT_SPIN=1 msec\nWEFT_SIZE='1k' #")
	f.Fuzz(func(t *testing.T, text string) {
		entries, err := parseFile(text)
		if err != nil {
			require.Regexp(t, `^line \d+: [^\n]+$`, err.Error())
			return
		}
		saved, err := parseFile(lineEnd.ReplaceAllString(text, "\r\n"))
		require.NoError(t, err)
		require.Equal(t, entries, saved)
		findUnknownSettings("", entries)
		for _, s := range Table {
			if e := entries[s.Name]; e.text != "" {
				_ = s.parse(new(Values), e.text)
			}
		}
	})
}

func FuzzTokenFile(f *testing.F) {
	f.Add("# since May\r\n old # until June\n'two words'\n\"new\"")
	f.Fuzz(func(t *testing.T, text string) {
		tokens, err := parseTokens(text)
		require.NotEqual(t, err == nil, len(tokens) == 0)
		for _, token := range tokens {
			require.NotEmpty(t, strings.TrimSpace(token))
			require.NotContains(t, token, "\n")
		}
	})
}
