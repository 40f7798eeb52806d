//go:build !cgo

package ctest

import "testing"

// Call skips the test.
func Call(t testing.TB, _, _ string, _ ...uintptr) int {
	t.Skip("needs cgo")
	return 0
}
