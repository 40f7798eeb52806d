// Package prefetchcopy copies memory that this core's cache is unlikely to hold: another
// core has it, or it is too large. It asks for the lines of both sides well before it
// needs them. The hardware's own prefetcher stops at each page, and never takes a line
// away from another core for writing.
package prefetchcopy

// Copy is the built-in copy, for slices that do not overlap.
func Copy(dst, src []byte) int { return copyAll(dst, src, false) }

// CopyExclusive is Copy for a source that this core is the next to write. That write then finds its lines here.
func CopyExclusive(dst, src []byte) int { return copyAll(dst, src, true) }

func copyAll(dst, src []byte, exclusive bool) int {
	n := min(len(dst), len(src))
	done := copyPrefetched(dst[:n], src[:n], exclusive)
	return done + copy(dst[done:n], src[done:])
}
