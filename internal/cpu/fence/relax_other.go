//go:build !amd64

package fence

// Relax pauses a polling loop. It does nothing on this architecture.
func Relax() {}
