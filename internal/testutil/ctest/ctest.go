// Package ctest compiles C for tests: doubles of libraries, and probes of headers.
package ctest

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Library compiles double/*.c of sources, with abi as their abi.h, to the shared
// library at path. Without gcc the error is exec.ErrNotFound.
func Library(path string, sources fs.FS, abi string, flags ...string) error {
	dir, err := os.MkdirTemp("", "weft-double-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := os.CopyFS(dir, sources); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, "double", "abi.h"), []byte(abi), 0o600); err != nil {
		return err
	}
	files, err := fs.Glob(sources, "double/*.c")
	if err != nil {
		return err
	}
	common := []string{"-shared", "-fPIC", "-pthread", "-fvisibility=hidden", "-Wall", "-Wextra", "-o", path}
	gcc := exec.Command("gcc", slices.Concat(common, flags, files, []string{"-ldl"})...)
	gcc.Dir = dir
	if output, err := gcc.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s: %w\n%s", filepath.Base(path), err, output)
	}
	return nil
}

// RequireCompiler skips a test on a machine without gcc.
func RequireCompiler(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath("gcc"); err != nil {
		t.Skip("needs gcc")
	}
}

// Run returns the output of a C program.
func Run(t testing.TB, declarations, statements string, flags ...string) string {
	t.Helper()
	RequireCompiler(t)
	program := filepath.Join(t.TempDir(), "probe")
	gcc := exec.Command("gcc", append([]string{"-x", "c", "-o", program, "-"}, flags...)...)
	gcc.Stdin = strings.NewReader("#include <stdio.h>\n" + declarations + "\nint main(void) {\n" + statements + "}\n")
	output, err := gcc.CombinedOutput()
	require.NoError(t, err, "%s", output)
	output, err = exec.Command(program).Output()
	require.NoError(t, err)
	return string(output)
}

// Print returns statements that print each integer expression and its value.
func Print(expressions ...string) string {
	var statements strings.Builder
	for _, e := range expressions {
		fmt.Fprintf(&statements, "printf(\"%%s = %%ld\\n\", %q, (long)(%s));\n", e, e)
	}
	return statements.String()
}

// Names returns the first group of each match in header. There must be one.
func Names(t testing.TB, header, pattern string) (names []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(header, -1) {
		names = append(names, match[1])
	}
	require.NotEmpty(t, names, pattern)
	return names
}
