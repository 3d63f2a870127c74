//go:build !race

package tools

// Race reports whether this binary has the race detector.
const Race = false
