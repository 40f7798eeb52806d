// Package nvmltest builds a double of NVML, which the real binding loads in its place.
//
// The double has two healthy GPUs with 18 links each to NVSwitches. Words in the
// variable that Traits names change that; double/nvml.c has them all. It refuses
// calls outside a session, and is compiled against NVIDIA's own header.
package nvmltest

import (
	_ "embed" // the double's source
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Traits names the environment variable that the double reads on each call.
const Traits = "NVML_DOUBLE"

//go:embed double/nvml.c
var source string

// Build compiles the double and returns its path. An old one lacks the functions
// that came after driver 450. It skips the test where it lacks the tools.
func Build(t testing.TB, old bool) string {
	t.Helper()
	if !hasCgo {
		t.Skip("needs cgo")
	}
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/NVIDIA/go-nvml").Output()
	if _, noCompiler := exec.LookPath("gcc"); err != nil || noCompiler != nil {
		t.Skip("needs gcc, and go to find nvml.h")
	}
	library := filepath.Join(t.TempDir(), "libnvml-double.so")
	gcc := exec.Command("gcc", "-shared", "-fPIC", "-Wall", "-Werror", "-o", library, "-x", "c", "-",
		"-I", filepath.Join(strings.TrimSpace(string(module)), "pkg/nvml"))
	if old {
		gcc.Args = append(gcc.Args, "-DOLD")
	}
	gcc.Stdin = strings.NewReader(source)
	if output, err := gcc.CombinedOutput(); err != nil {
		t.Fatalf("build the NVML double: %v\n%s", err, output)
	}
	return library
}
