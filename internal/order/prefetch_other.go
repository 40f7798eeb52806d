//go:build !amd64

package ring

func prefetchForWrite(*byte) {}
