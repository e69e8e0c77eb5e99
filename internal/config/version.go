package config

import (
	"runtime/debug"
	"strings"
)

// Version returns the version that make has stamped into a program. Without one it is the module's,
// which Go records for `go install` and for a build in a git checkout.
func Version(stamped string) string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "devel"
}
