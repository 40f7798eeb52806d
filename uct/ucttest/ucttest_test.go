package ucttest

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/weft/weft/uct"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const flawVariable = "UCTTEST_FLAW"

// TestInMemory passes, unless TestFlawsAreCaught runs it with a flaw.
func TestInMemory(t *testing.T) {
	flaw := os.Getenv(flawVariable)
	if flaw != "" {
		waitTimeout = 200 * time.Millisecond
	}
	Run(t, flawedTransport(flaw))
}

func TestFlawsAreCaught(t *testing.T) {
	for _, c := range []struct{ flaw, check, complaint string }{
		{"has no bandwidth", "Attrs", "must have a bandwidth"},
		{"loses flags", "Short", "the header is"},
		{"lets short messages overtake", "Order", "the header is"},
		{"drops when full", "BackPressure", "nobody polled for"},
		{"sends abandoned room", "AbandonedReserve", "Poll broke the contract"},
		{"releases payloads early", "ZeroCopy", "are not those sent"},
		{"leaves out offsets", "ZeroCopy", "the header is"},
		{"needs a place", "DeclinedPlace", "Poll broke the contract"},
		{"ignores Detach", "Detach", "are not those sent"},
		{"sleeps on work", "WakeOnArrival", "wake-up was lost"},
		{"never sleeps", "WakeOnArrival", "to stop waking its worker"},
		{"puts at offset 0", "Put", "after a Put"},
		{"ignores ranges", "Ranges", "out of range"},
		{"ignores layouts", "ScatteredAccess", "after a Put from"},
		{"registers scattered memory", "ScatteredRegistration", "scattered buffer gave <nil>"},
		{"claims atomics", "Atomics", "unsupported"},
		{"maps without saying so", "UnclaimedAbilities", "map gave <nil>"},
		{"ignores rights", "Rights", "a Get with the rights put gave <nil>"},
		{"never revokes", "Revocation", "through a closed key gave <nil>"},
		{"hides bad keys", "GarbageKeys", "neither a valid Remote nor an error"},
	} {
		t.Run(c.flaw, func(t *testing.T) {
			suite := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestInMemory$/^"+c.check+"$")
			suite.Env = append(os.Environ(), flawVariable+"="+c.flaw)
			output, err := suite.CombinedOutput()
			require.Error(t, err, "the suite passed:\n%s", output)
			require.Contains(t, string(output), "--- FAIL: TestInMemory/"+c.check)
			require.Contains(t, string(output), c.complaint)
		})
	}
}

func TestFailsOnAnyOtherErrorOfOpen(t *testing.T) {
	if os.Getenv(flawVariable) != "" {
		Run(t, uct.Transport{Name: "broken", Open: func(uct.Config) (uct.Iface, error) { return nil, errors.New("a bug") }})
		return
	}
	suite := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	suite.Env = append(os.Environ(), flawVariable+"=does not open")
	output, err := suite.CombinedOutput()
	require.Error(t, err, "the suite passed:\n%s", output)
	require.Contains(t, string(output), "open broken: a bug")
}

func TestSkipsWhatIsUnsupported(t *testing.T) {
	skipped := false
	t.Run("absent", func(t *testing.T) {
		defer func() { skipped = t.Skipped() }()
		Run(t, uct.Transport{Name: "absent", Open: func(uct.Config) (uct.Iface, error) { return nil, uct.ErrUnsupported }})
	})
	require.True(t, skipped)
}
