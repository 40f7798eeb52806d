package fence

// Relax goes between two looks at a word that another core is about to write. Each
// look takes the cache line back from that core.
func Relax()
