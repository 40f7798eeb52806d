// Package prefetchcopy copies memory that is unlikely to be in this core's cache, because another
// core has it or because it is too large. It prefetches the cache lines of source and destination
// well ahead. The hardware prefetcher stops at each page boundary, and never fetches a line for
// writing.
package prefetchcopy

// Copy is the built-in copy, for slices that do not overlap.
func Copy(dst, src []byte) int { return copyAll(dst, src, false) }

// CopyExclusive is Copy for a source that this core will write next. It fetches the source's cache
// lines for exclusive use, so that the write does not have to.
func CopyExclusive(dst, src []byte) int { return copyAll(dst, src, true) }

func copyAll(dst, src []byte, exclusive bool) int {
	n := min(len(dst), len(src))
	done := copyPrefetched(dst[:n], src[:n], exclusive)
	return done + copy(dst[done:n], src[done:])
}
