// Package gdr maps CUDA memory for the CPU through libgdrapi, version 2.4 or
// later. It opens the library at run time. Without cgo it has none.
package gdr

import _ "embed"

// ABI is the C header that the binding is compiled against. Tests check it
// against gdrapi.h, and build the library's double from it.
//
//go:embed abi.h
var ABI string
