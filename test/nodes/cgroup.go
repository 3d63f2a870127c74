package nodes

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	cgroupMount = "/sys/fs/cgroup"
	podMemory   = "4G"
)

// hierarchies returns the one hierarchy of cgroup v2, or each of v1's.
func hierarchies() []string {
	if _, err := os.Stat(filepath.Join(cgroupMount, "cgroup.controllers")); err == nil {
		return []string{cgroupMount}
	}
	entries, _ := os.ReadDir(cgroupMount) // with none, the kubelet says what it lacks
	var dirs []string
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, filepath.Join(cgroupMount, entry.Name()))
		}
	}
	return dirs
}

// createCgroup makes the root of a node's pods, which the kubelet expects to find.
func createCgroup(name string) error {
	for _, parent := range hierarchies() {
		dir := filepath.Join(parent, name)
		if err := os.Mkdir(dir, 0o750); err != nil {
			return err
		}
		settings := map[string][]byte{"memory.limit_in_bytes": []byte(podMemory), "memory.max": []byte(podMemory)}
		// A new v1 cpuset is empty, and takes no process until it is filled.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(parent, file)); err == nil {
				settings[file] = value
			}
		}
		for file, value := range settings {
			path := filepath.Join(dir, file)
			if _, err := os.Stat(path); err != nil {
				continue // it belongs to another hierarchy
			}
			if err := os.WriteFile(path, value, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeCgroups removes the top-level cgroups that match, and all below them. It fails while one holds a process.
func removeCgroups(pattern string) error {
	var dirs []string
	for _, parent := range hierarchies() {
		roots, err := filepath.Glob(filepath.Join(parent, pattern))
		if err != nil {
			return err
		}
		for _, root := range roots {
			err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && entry.IsDir() {
					dirs = append(dirs, path)
				}
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	var err error
	for _, dir := range slices.Backward(dirs) {
		// A process that runc froze, and was killed before it could thaw, dies only once thawed.
		_ = os.WriteFile(filepath.Join(dir, "freezer.state"), []byte("THAWED"), 0o600)
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
