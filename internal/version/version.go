// Package version holds the release that a binary was built from.
package version

// Version is set by the linker. It stays "dev" in a plain go build.
var Version = "dev"
