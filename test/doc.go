// Package test checks Weft's documented guarantees with real processes that are killed, stopped,
// sandboxed, or run as another user.
package test
