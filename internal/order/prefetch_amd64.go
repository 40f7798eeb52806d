package ring

// prefetchForWrite starts taking p's cache line from other cores, and does not wait.
//
//go:noescape
func prefetchForWrite(p *byte)
