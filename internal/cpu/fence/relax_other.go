//go:build !amd64

package fence

// Relax goes between two looks at a word that another core is about to write.
func Relax() {}
