//go:build race

package racesync

import (
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const otherClockVariable = "RACESYNC_TEST_OTHER_CLOCK"

// writeTwice has two goroutines write one variable, with only their clocks to order them.
func writeTwice(first, second Clock) int {
	shared, before := 0, runtime.NumGoroutine()
	go func() {
		shared++
		first.Sync()
	}()
	for runtime.NumGoroutine() > before { // to the detector, this wait orders nothing
		time.Sleep(time.Millisecond)
	}
	second.Sync()
	shared++
	return shared
}

func TestBothEndsOfAConnectionShareAClock(t *testing.T) {
	require.Equal(t, 2, writeTwice(Between("a", "b"), Between("b", "a")))
}

func TestAnotherClockHidesNoRace(t *testing.T) {
	if os.Getenv(otherClockVariable) != "" {
		writeTwice(1, 2)
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), otherClockVariable+"=1")
	output, err := child.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "DATA RACE")
}
