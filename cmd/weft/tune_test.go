package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/weft/weft/internal/profile"
)

func TestTuneKeepsTheBuiltInChoiceAfterOneRound(t *testing.T) {
	path := filepath.Join(t.TempDir(), "profile.json")
	file := filepath.Join(t.TempDir(), "weft.env")
	require.NoError(t, os.WriteFile(file, []byte("WEFT_TLS=shm\nWEFT_PROFILE='"+path+"'"), 0o600))
	tuned := "WEFT_SETTINGS_FILE=" + file
	summary := succeed(t, tuned+" tune -s 256K --rounds 1 --time 1ms", path)

	p, err := profile.Load(path)
	require.NoError(t, err)
	require.Len(t, p, 8, "two kinds of memory in four workloads")
	for _, m := range p {
		require.True(t, m.BuiltIn)
		require.Regexp(t, "\n"+m.Memory+" +256 KiB +"+m.Protocol+" +the same", summary)
	}
	require.Equal(t, succeed(t, "WEFT_TLS=shm info --protocols -m shared"), succeed(t, tuned+" info --protocols -m shared"))
}

func TestTuneReplacesOnlyAProfile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "thesis.txt")
	require.NoError(t, os.WriteFile(path, []byte("Chapter 1"), 0o600))
	start(t, "tune", path).wait().assertFailed(t, "is no profile")
	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "Chapter 1", string(kept))
}
