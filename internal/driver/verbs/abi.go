// Package verbs binds libibverbs, version 32 or later, which it opens at run time.
// It covers reliable connections only. Without cgo it is empty.
//
// The objects are as safe for concurrent use as the library's own. A device reaches
// memory by address, so the caller keeps it alive and in place.
package verbs

import _ "embed"

// ABI is the C header that the binding is compiled against. Tests check it
// against infiniband/verbs.h, and build the library's double from it.
//
//go:embed abi.h
var ABI string
