package wiring

import "slices"

// Pod is the little of a pod that wiring reads. A nil map or slice was absent
// or null in the pod's JSON, which decides how a patch adds to it.
type Pod struct {
	Namespace string
	// Name is held only where no agent runs. It is the prefix of a name that is yet to be generated.
	Name           string
	ServiceAccount string
	// Labels and Annotations hold only the keys that wiring may read.
	Labels      map[string]string
	Annotations map[string]string
	Controller  Controller

	HostNetwork bool
	Windows     bool
	Fargate     bool
	Nodes       Nodes
	RunAs       RunAs
	// HasResources is true when resources are set for the pod as a whole.
	HasResources bool

	InitContainers []Container
	Containers     []Container
	Debuggers      []Container
	Volumes        []Volume
}

// RunAs holds the ids of a security context. Root and unset are both 0.
type RunAs struct{ User, Group int64 }

// Container is one container or init container.
type Container struct {
	Name string
	// Image is held only for the containers that podcreds adds.
	Image string
	// Target is the container that an ephemeral one was started for.
	Target string
	// Sidecar marks an init container that keeps running.
	Sidecar bool
	// Env holds only the variables that wiring may read, in the pod's order.
	Env []EnvVar
	// EnvSlot is where new variables go: before the first entry that may refer
	// to one as $(NAME), or else at the end.
	EnvSlot int
	EnvFrom []EnvSource
	Mounts  []Mount
	// Devices are the paths of its block devices.
	Devices  []string
	RunAs    RunAs
	Requests Resources
	Limits   Resources
}

// EnvSource is one entry of envFrom, which names a ConfigMap or a Secret.
type EnvSource struct{ ConfigMap, Secret, Prefix string }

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
	// From means that Hidden is valueFrom in JSON. Otherwise Hidden is the
	// value of HTTPS_PROXY, which a relay that calls STS needs too.
	From   bool
	Hidden Secret
}

// Secret is text that is never printed.
type Secret string

func (Secret) String() string { return "hidden" }

// GoString keeps the text out of %#v.
func (s Secret) GoString() string { return s.String() }

// copy returns the entry as another container can take it.
func (v EnvVar) copy() variable {
	if v.From {
		return variable{name: v.Name, source: encoded(v.Hidden)}
	}
	return variable{name: v.Name, value: v.Value + string(v.Hidden)}
}

// Mount is one volume mount.
type Mount struct {
	Volume   string
	Path     string
	SubPath  string
	ReadOnly bool
	// Marked means that podcreds added the mount, and the variables that name its token.
	Marked bool
}

// Volume is one volume, with the service account tokens that it projects.
type Volume struct {
	Name   string
	Kind   VolumeKind
	Tokens []ProjectedToken
}

// VolumeKind says whether the runtime can make a mount point inside a volume.
type VolumeKind uint8

// The kinds of volume.
const (
	// StorageVolume may be writable, but outlives the pod.
	StorageVolume VolumeKind = iota
	// ScratchVolume is an emptyDir.
	ScratchVolume
	// ReadOnlyVolume is read-only however it is mounted, as a Secret is.
	ReadOnlyVolume
)

// ProjectedToken is one serviceAccountToken source of a projected volume.
type ProjectedToken struct {
	Audience string
	File     string
}

// Agentless reports whether the pod runs on a kind of node that has no agent.
func (p *Pod) Agentless() bool { return p.Windows || p.Fargate }

// Stamp returns what the webhook recorded on the pod, or the zero value.
func (p *Pod) Stamp() Stamp { return ParseStamp(p.Annotations[WiredAnnotation]) }

// LateBinding returns the pod's own late-binding label.
func (p *Pod) LateBinding() Toggle { return ParseToggle(p.setting(LateBindingLabel)) }

func (p *Pod) setting(key string) string { return setting(p.Labels, p.Annotations, key) }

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
