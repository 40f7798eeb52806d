// Package hip implements accel.Driver with AMD's HIP runtime, version 5.2 or later. It opens the
// library at run time. Without cgo it has no driver.
package hip

import _ "embed"

// ABI is the C header that the binding is compiled against. Tests check it
// against hip_runtime_api.h, and build the runtime's double from it.
//
//go:embed abi.h
var ABI string
