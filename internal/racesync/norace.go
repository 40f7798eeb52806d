//go:build !race

package racesync

// Enabled is true in a build with the race detector.
const Enabled = false
