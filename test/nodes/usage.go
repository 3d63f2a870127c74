package nodes

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Usage is what all of a pod's processes have used.
type Usage struct {
	CPU time.Duration
	// Anonymous is resident memory that no file backs, in bytes.
	Anonymous int64
}

// PodUsage reads the cgroup of a pod that is not Guaranteed, under cgroup v1 or v2.
func PodUsage(uid string) (Usage, error) {
	var usage Usage
	read := func(file, field string) (value int64) {
		for _, hierarchy := range hierarchies() {
			// Glob fails only on a malformed pattern.
			found, _ := filepath.Glob(filepath.Join(hierarchy, "*", "kubepods", "*", "pod"+uid, file))
			for _, path := range found {
				text, _ := os.ReadFile(path) // A file that is missing leaves a zero, which is reported below.
				_, rest, _ := strings.Cut("\n"+string(text), "\n"+field)
				_, _ = fmt.Sscan(rest, &value)
			}
		}
		return value
	}
	usage.CPU = time.Duration(max(read("cpuacct.usage", ""), 1000*read("cpu.stat", "usage_usec ")))
	usage.Anonymous = max(read("memory.stat", "total_rss "), read("memory.stat", "anon "))
	if usage.CPU == 0 || usage.Anonymous == 0 {
		return usage, fmt.Errorf("found no cgroup of pod %s", uid)
	}
	return usage, nil
}
