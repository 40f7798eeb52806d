//go:build !cgo

package nvmltest

const hasCgo = false
