package wiring

import (
	"path"
	"strings"
)

// unixPath gives a path in a container one spelling. The kubelet takes a
// relative mount path from the root, and Windows takes either slash.
func unixPath(file string) string {
	if len(file) >= 2 && strings.EqualFold(file[:2], "C:") {
		file = file[2:]
	}
	if file = strings.ReplaceAll(file, `\`, "/"); !strings.HasPrefix(file, "/") {
		file = "/" + file
	}
	return path.Clean(file)
}

// nativePath spells a path as the pod's programs expect it.
func (p *Pod) nativePath(file string) string {
	if p.Windows {
		return "C:" + strings.ReplaceAll(file, "/", `\`)
	}
	return file
}

// place gives one name to all paths that may lead to the same place. In most
// images, though not in all, /var/run is a link to /run.
func (p *Pod) place(file string) string {
	if p.Windows {
		file = strings.ToLower(file)
	}
	if file = unixPath(file); within(file, "/run") {
		return "/var" + file
	}
	return file
}

// within reports whether file is dir, or lies below it.
func within(file, dir string) bool {
	rest, ok := strings.CutPrefix(file, dir)
	return ok && (rest == "" || rest[0] == '/')
}

// ownTokenFile returns the path in a variable, or "" where only the kubelet can know it.
func (c *Container) ownTokenFile(variable string) string {
	if file := c.value(variable); file != "" && !strings.Contains(file, "$(") {
		return unixPath(file)
	}
	return ""
}

// volumeIndex finds a pod's volumes by name, which keeps a pod with thousands
// of containers and volumes linear.
type volumeIndex map[string]Volume

func (p *Pod) volumeIndex() volumeIndex {
	index := make(volumeIndex, len(p.Volumes))
	for _, v := range p.Volumes {
		index[v.Name] = v
	}
	return index
}

// mountAt returns the mount that a container sees at a path, and the rest of the path.
func (c *Container) mountAt(file string) (deepest Mount, below string) {
	for _, m := range c.Mounts {
		if m.Path = unixPath(m.Path); within(file, m.Path) && len(m.Path) > len(deepest.Path) {
			deepest, below = m, file[len(m.Path):]
		}
	}
	return deepest, below
}

// at returns the projected token that a container sees at a path.
func (index volumeIndex) at(c *Container, file string) (ProjectedToken, bool) {
	mount, below := c.mountAt(file)
	for _, token := range index[mount.Volume].Tokens {
		if path.Clean(token.File) == strings.TrimPrefix(path.Join(mount.SubPath, below), "/") {
			return token, true
		}
	}
	return ProjectedToken{}, false
}
