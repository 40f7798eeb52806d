//go:build cgo

package nvmltest

const hasCgo = true
