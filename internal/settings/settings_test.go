package settings

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func clearEnvironment(t *testing.T) {
	for _, s := range Table {
		t.Setenv(s.Name, "")
	}
}

func load(t *testing.T, overrides map[string]string) Values {
	t.Helper()
	v, err := Load(overrides)
	require.NoError(t, err)
	return v
}

func TestTheTableIsWellFormed(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range Table {
		assert.Regexp(t, `^WEFT_[A-Z_]+$`, s.Name)
		assert.NotEmpty(t, s.Help, s.Name)
		assert.False(t, seen[s.Name], s.Name)
		seen[s.Name] = true
	}
}

func TestDefaults(t *testing.T) {
	clearEnvironment(t)
	v := load(t, nil)
	assert.True(t, v.Transports.All())
	assert.Equal(t, slog.LevelWarn, v.LogLevel)
	assert.Equal(t, "libcuda.so.1", v.CUDALibrary)
	assert.Equal(t, [2]int{-1, -1}, [2]int{v.Rank, v.Size})
}

func TestEachSettingFillsItsOwnField(t *testing.T) {
	clearEnvironment(t)
	v := load(t, map[string]string{
		Transports: "shm", NetDevices: "^lo", Protocols: "eager", Token: "t", LogLevel: "DEBUG",
		Spin: "1 MS", Keepalive: "1m", ConnectTimeout: "3s", Linger: "0", UnmatchedBytes: "2k", UnmatchedMessages: "7",
		CUDALibrary: "lib", Rank: "0", Size: "4", Job: "j", Root: "r:1",
	})
	assert.Equal(t, [3]Filter{{names: []string{"shm"}}, {names: []string{"lo"}, exclude: true}, {names: []string{"eager"}}},
		[3]Filter{v.Transports, v.NetDevices, v.Protocols})
	assert.Equal(t, [4]string{"t", "lib", "j", "r:1"}, [4]string{v.Token, v.CUDALibrary, v.Job, v.Root})
	assert.Equal(t, [4]time.Duration{time.Millisecond, time.Minute, 3 * time.Second, 0}, [4]time.Duration{v.Spin, v.Keepalive, v.ConnectTimeout, v.Linger})
	assert.Equal(t, [4]int{2048, 7, 0, 4}, [4]int{v.UnmatchedBytes, v.UnmatchedMessages, v.Rank, v.Size})
	assert.Equal(t, slog.LevelDebug, v.LogLevel)
}

func TestAnOverrideTakesThePlaceOfTheEnvironment(t *testing.T) {
	clearEnvironment(t)
	t.Setenv(LogLevel, " error ")
	assert.Equal(t, slog.LevelError, load(t, nil).LogLevel)
	t.Setenv(LogLevel, "loud")
	assert.Equal(t, slog.LevelInfo, load(t, map[string]string{LogLevel: "info"}).LogLevel)
	assert.Equal(t, slog.LevelWarn, load(t, map[string]string{LogLevel: "warning"}).LogLevel)
	assert.Equal(t, slog.LevelWarn, load(t, map[string]string{LogLevel: ""}).LogLevel)
}

func TestABadValueGivesOneLineThatNamesIt(t *testing.T) {
	clearEnvironment(t)
	for name, values := range map[string][]string{
		Transports:        {"^", ",", "^all", "shm,^tcp"},
		LogLevel:          {"loud"},
		Spin:              {"5", "-1us", "2s", "soon"},
		Keepalive:         {"1s"},
		UnmatchedBytes:    {"-1", "2T", "lots"},
		UnmatchedMessages: {"0", "1.5", "99999999999999999999"},
		Rank:              {"-1", "1048576"},
		Size:              {"0"},
		Linger:            {"1 5s", "1,5s", "2 days"},
		Encrypt:           {"maybe"},
		Ports:             {"9-8", "65536", "7-"},
		Advertise:         {"a:b", "a:0", "a:1:2", "http://a"},
	} {
		for _, value := range values {
			_, err := Load(map[string]string{name: value})
			require.ErrorContains(t, err, value)
			assert.True(t, strings.HasPrefix(err.Error(), name+": "), err)
			assert.NotContains(t, err.Error(), "\n")
		}
	}
}

func TestValuesAsPeopleTypeThem(t *testing.T) {
	clearEnvironment(t)
	for name, spellings := range map[string][]string{
		Transports:        {"shm,tcp", `"shm,tcp"`, "'SHM, Tcp'", `"shm","tcp"`, "shm tcp", "shm;tcp", "shm,tcp\r"},
		Protocols:         {"^eager", `"^ eager"`, `^"eager"`},
		UnmatchedBytes:    {"8192", "8k", "8KiB", "8 KB", "8Ki", `" 8 kb "`},
		UnmatchedMessages: {"2048", "2k", "'2048'"},
		Keepalive:         {"90s", "90 S", "1m 30s", "90 sec", "90 seconds", "1.5 min", "90000 msec"},
		Spin:              {"5us", "5 µs", "5usec"},
		Encrypt:           {"yes", "Y", "ON", "true", "1"},
		Ports:             {"7000-7001", "7000 - 7001"},
	} {
		want := load(t, map[string]string{name: spellings[0]})
		assert.NotEqual(t, want, load(t, nil))
		for _, text := range spellings {
			t.Setenv(name, text)
			assert.Equal(t, want, load(t, nil), text)
		}
		t.Setenv(name, "")
	}
}

func TestAccessSettings(t *testing.T) {
	clearEnvironment(t)
	v := load(t, map[string]string{CAFile: "ca", Ports: "7", Advertise: "gate, ::1, [::2], [::3]:8 10.0.0.1:9"})
	assert.True(t, v.Encrypt)
	assert.Equal(t, PortRange{7, 7}, v.Ports)
	assert.Equal(t, []HostPort{{"gate", 0}, {"::1", 0}, {"::2", 0}, {"::3", 8}, {"10.0.0.1", 9}}, v.Advertise)
	_, err := Load(map[string]string{Token: "t", TokenFile: "f"})
	assert.ErrorContains(t, err, "not both")
	_, err = Load(map[string]string{CertFile: "c"})
	assert.ErrorContains(t, err, KeyFile)
}
