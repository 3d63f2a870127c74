package wiring

import (
	"path"
	"slices"
	"strings"
)

// Pod is the little of a pod that wiring reads. A nil map or slice was absent
// or null in the pod's JSON, which decides how a patch adds to it.
type Pod struct {
	Namespace      string
	ServiceAccount string
	// Labels and Annotations hold only the keys that wiring may read.
	Labels      map[string]string
	Annotations map[string]string
	Controller  Controller

	HostNetwork bool
	Windows     bool
	Fargate     bool
	// RunAsUser is the pod-level uid, or 0.
	RunAsUser int64
	// HasResources is true when resources are set for the pod as a whole.
	HasResources bool

	InitContainers []Container
	Containers     []Container
	Volumes        []Volume
}

// Container is one container or init container.
type Container struct {
	Name string
	// Env holds only the variables that wiring may read, in the pod's order.
	Env        []EnvVar
	HasEnvFrom bool
	Mounts     []Mount
	Requests   Resources
	Limits     Resources
}

// EnvVar is one entry of a container's env.
type EnvVar struct {
	// Index is the position in the container's whole list.
	Index int
	Name  string
	// Value is empty for variables that may hold a secret.
	Value string
	// Opaque means that there is a value which this view does not hold: it
	// comes from valueFrom, or may be a secret.
	Opaque bool
}

// Mount is one volume mount.
type Mount struct {
	Volume  string
	Path    string
	SubPath string
}

// Resources holds quantities as written.
type Resources struct {
	CPU    string
	Memory string
}

// Volume is one volume, with the service account tokens that it projects.
type Volume struct {
	Name   string
	Tokens []ProjectedToken
}

// ProjectedToken is one serviceAccountToken source of a projected volume.
type ProjectedToken struct {
	Audience string
	File     string
}

// Stamp returns what the webhook recorded on the pod, or the zero value.
func (p *Pod) Stamp() Stamp { return ParseStamp(p.Annotations[WiredAnnotation]) }

// LateBinding returns the pod's own late-binding label.
func (p *Pod) LateBinding() Toggle { return ParseToggle(p.Labels[LateBindingLabel]) }

// Skipped reports whether rule 1 applies: the skip label, or a mirror pod.
func (p *Pod) Skipped() bool {
	_, labelled := p.Labels[SkipLabel]
	_, mirror := p.Annotations[mirrorAnnotation]
	return labelled || mirror
}

// Lookup returns the definition of a variable that takes effect: the last.
func (c *Container) Lookup(name string) (EnvVar, bool) {
	for _, v := range slices.Backward(c.Env) {
		if v.Name == name {
			return v, true
		}
	}
	return EnvVar{}, false
}

func (c *Container) defines(name string) bool {
	_, ok := c.Lookup(name)
	return ok
}

func (c *Container) value(name string) string {
	v, _ := c.Lookup(name)
	return v.Value
}

// sets reports whether a variable is defined and not empty.
func (c *Container) sets(name string) bool {
	v, _ := c.Lookup(name)
	return v.Value != "" || v.Opaque
}

// blanks reports whether a variable is defined as empty, which is how users opt
// one container out.
func (c *Container) blanks(name string) bool { return c.defines(name) && !c.sets(name) }

// unixPath gives the paths of Windows and Linux pods one spelling.
func unixPath(file string) string {
	if rest, ok := strings.CutPrefix(file, "C:"); ok {
		file = strings.ReplaceAll(rest, `\`, "/")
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

// tokenIndex finds a pod's projected tokens by volume name, which keeps a pod
// with thousands of containers and volumes linear.
type tokenIndex map[string][]ProjectedToken

func (p *Pod) tokenIndex() tokenIndex {
	index := make(tokenIndex, len(p.Volumes))
	for _, v := range p.Volumes {
		index[v.Name] = v.Tokens
	}
	return index
}

// at returns the projected token that a container sees at a path.
func (index tokenIndex) at(c *Container, file string) (ProjectedToken, bool) {
	file = unixPath(file)
	var deepest Mount
	var below string
	for _, m := range c.Mounts {
		m.Path = unixPath(m.Path)
		rest, ok := strings.CutPrefix(file, m.Path)
		if ok && (rest == "" || rest[0] == '/') && len(m.Path) > len(deepest.Path) {
			deepest, below = m, rest
		}
	}
	inVolume := strings.TrimPrefix(path.Join(deepest.SubPath, below), "/")
	for _, token := range index[deepest.Volume] {
		if path.Clean(token.File) == inVolume {
			return token, true
		}
	}
	return ProjectedToken{}, false
}
