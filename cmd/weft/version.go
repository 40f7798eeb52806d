package main

import "runtime/debug"

// version is set by the Makefile. `go install` records the module's instead.
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
