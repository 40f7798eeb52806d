package fence

// Relax pauses a loop that polls a word which another core is about to write. Each read takes the
// cache line away from that core, and so delays the write.
func Relax()
