package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoToolPutsTheTokenOnACommandLineOrInItsOutput(t *testing.T) {
	if _, err := os.Stat("/proc/thread-self/children"); err != nil {
		t.Skip("this kernel does not list a process's children")
	}
	for _, line := range []string{"perftest --pair -t tag_lat -s 8 -n 1000000000", "colltest all_reduce --ranks 2 -b 16 -e 16 -n 1000000000"} {
		p := start(t, "WEFT_TOKEN=hunter2 WEFT_LOG_LEVEL=debug "+line)
		output := p.line(p.stderr)
		for !strings.Contains(output, "endpoint is up") {
			output += p.line(p.stderr)
		}
		lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", p.Process.Pid))
		for _, list := range lists {
			children, _ := os.ReadFile(list) // the thread may have ended
			for child := range strings.FieldsSeq(string(children)) {
				commandLine, _ := os.ReadFile("/proc/" + child + "/cmdline")
				output += string(commandLine)
			}
		}
		require.Contains(t, output, self(t))
		require.NoError(t, p.Process.Kill())
		o := p.wait()
		require.NotContains(t, output+o.stdout+o.stderr, "hunter2")
	}
}
