package gputest

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

// Main is a whole TestMain: Setup, the tests, and a check for leaked goroutines.
func Main(m *testing.M) {
	cleanup := Setup()
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
		cleanup()
		os.Exit(code)
	}))
}

// InNewProcess runs body in a process that has not loaded the driver yet. It must
// be all that a top-level test does.
func InNewProcess(t *testing.T, body func()) {
	t.Helper()
	const marker = "GPUTEST_NEW_PROCESS"
	if os.Getenv(marker) == t.Name() {
		body()
		return
	}
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.run=^"+regexp.QuoteMeta(t.Name())+"$")
	child.Env = append(os.Environ(), marker+"="+t.Name())
	output, err := child.CombinedOutput()
	switch {
	case err == nil && strings.Contains(string(output), "--- SKIP: "+t.Name()+" "):
		t.Skipf("in a new process:\n%s", output)
	case err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()+" "):
		t.Fatalf("in a new process: %v\n%s", err, output)
	}
}
