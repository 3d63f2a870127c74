package wiring

import (
	"cmp"
	"path"
	"slices"
	"strings"
)

// A helper is an init container that podcreds adds. This file holds what lets
// one pass wherever the pod itself would: its place, user, size and image.

const agentProgram = "/podcreds-agent"

// helperUser is for pods whose containers name no uid but root's.
const helperUser = 65532

// Site is what only the cluster can say about where a helper would run.
type Site struct {
	// Known says that the namespace's LimitRanges were read. Minimum is the least that they allow a container.
	Known   bool
	Minimum Resources
	// Windows means that the nodes which the pod selects run Windows.
	Windows bool
}

func isHelper(name string) bool { return name == GateContainer || name == RelayContainer }

// NeedsSite reports whether the pod may be about to get a helper.
func (s *Settings) NeedsSite(p *Pod, f Facts) bool {
	gate := p.asksToWait(f.Account) && indexOf(p.InitContainers, GateContainer) < 0
	if !gate && !p.Fargate && !p.asksForRelay(f.Account) {
		return false
	}
	d := s.Decide(p, f)
	return d.Rule.Wires() && (gate || d.Route.relayed())
}

func indexOf(containers []Container, name string) int {
	return slices.IndexFunc(containers, func(c Container) bool { return c.Name == name })
}

type helperJSON struct {
	Name                     string           `json:"name"`
	Image                    string           `json:"image"`
	ImagePullPolicy          string           `json:"imagePullPolicy"`
	Command                  []string         `json:"command"`
	Env                      []variable       `json:"env"`
	VolumeMounts             []tokenMount     `json:"volumeMounts,omitempty"`
	Resources                requirementsJSON `json:"resources"`
	RestartPolicy            string           `json:"restartPolicy,omitempty"`
	StartupProbe             *probeJSON       `json:"startupProbe,omitempty"`
	TerminationMessagePolicy string           `json:"terminationMessagePolicy"`
	SecurityContext          struct {
		RunAsUser                int64 `json:"runAsUser"`
		RunAsGroup               int64 `json:"runAsGroup,omitzero"`
		RunAsNonRoot             bool  `json:"runAsNonRoot"`
		Privileged               bool  `json:"privileged"`
		ReadOnlyRootFilesystem   bool  `json:"readOnlyRootFilesystem"`
		AllowPrivilegeEscalation bool  `json:"allowPrivilegeEscalation"`
		Capabilities             struct {
			Drop []string `json:"drop"`
		} `json:"capabilities"`
		SeccompProfile struct {
			Type string `json:"type"`
		} `json:"seccompProfile"`
	} `json:"securityContext"`
}

// helperObstacle says why the pod could not run a helper of this name, or "".
func (w *patcher) helperObstacle(name string) string {
	switch p := w.pod; {
	case p.Windows || w.facts.Site.Windows || p.Nodes.ever(invitesOtherPlatform):
		return name + " runs only on Linux, on amd64 or arm64"
	case w.AgentImage == "":
		return "the webhook runs without --agent-image"
	case indexOf(p.Containers, name) >= 0:
		return "a container is already named " + name
	case p.starved():
		return name + " needs " + leastMemory + " of memory, which is above the limit of every container"
	}
	return ""
}

// newHelper returns a helper that runs podcreds-agent with the variables and mount of an edit.
func (w *patcher) newHelper(name string, e edit, args ...string) helperJSON {
	h := helperJSON{
		Name: name, Image: w.AgentImage,
		// The node's agent has the image, so the pod needs no pull secret for it.
		ImagePullPolicy:          "IfNotPresent",
		Command:                  append([]string{agentProgram}, args...),
		Env:                      append(e.vars, variable{name: envAddedImage, value: literal(w.AgentImage)}),
		Resources:                helperResources(w.pod, w.facts.Site),
		TerminationMessagePolicy: "FallbackToLogsOnError",
	}
	if e.mount != (tokenMount{}) {
		h.VolumeMounts = []tokenMount{e.mount}
	}
	security, ids := &h.SecurityContext, cmp.Or(w.pod.bypassUser(), w.pod.appUser())
	security.RunAsUser, security.RunAsGroup = cmp.Or(ids.User, helperUser), ids.Group
	security.RunAsNonRoot, security.ReadOnlyRootFilesystem = true, true
	security.Capabilities.Drop = []string{"ALL"}
	security.SeccompProfile.Type = "RuntimeDefault"
	return h
}

// appUser returns the ids of the first container that is not root, since a policy may allow no others.
func (p *Pod) appUser() RunAs {
	for _, c := range p.Containers {
		if user := cmp.Or(c.RunAs.User, p.RunAs.User); user != 0 && !isMeshProxy(c) {
			return RunAs{User: user, Group: c.RunAs.Group}
		}
	}
	return p.RunAs
}

// helpers follows the pod's init containers through the patch.
type helpers struct {
	*patcher
	list  list
	inits []Container
}

func (w *patcher) patchHelpers() {
	h := helpers{w, list{"/spec", initContainers, w.pod.InitContainers != nil}, w.pod.InitContainers}
	h.patchRelay()
	h.patchGate()
}

// added reports whether a container is a helper that an earlier review added.
func (w *patcher) added(c *Container) bool {
	return isHelper(c.Name) && (c.defines(envAddedImage) || w.unmarked != "")
}

func (h *helpers) add(slot int, helper helperJSON) {
	insert(&h.ops, &h.list, slot, encode(helper))
	h.inits = slices.Insert(slices.Clone(h.inits), slot, Container{Name: helper.Name})
}

func (h *helpers) remove(index int) {
	h.ops.remove(&h.list, index)
	h.inits = slices.Delete(slices.Clone(h.inits), index, index+1)
}

// refreshImage gives a helper from an earlier review today's image. It must
// come before the other changes to the container, which shift its variables.
func (w *patcher) refreshImage(c *Container, at string) {
	record, recorded := c.Lookup(envAddedImage)
	today := literal(w.AgentImage)
	if !w.added(c) || today == "" || record.Value == today && sameImage(c.Image, w.AgentImage) {
		return
	}
	if c.Image != w.AgentImage {
		w.ops.set(at+"/image", encode(w.AgentImage))
	}
	if recorded {
		w.ops.set((&list{owner: at, field: "/env"}).item(record.Index)+"/value", encode(today))
	}
}

// settle moves a helper from an earlier review to slot if it comes before, as
// when a mesh was added after it. Whatever other webhooks have done to it stays.
func (h *helpers) settle(index, slot int) {
	c, at := h.inits[index], h.list.item(index)
	if ids := h.pod.bypassUser(); ids.User != 0 && c.RunAs.User != 0 && ids.User != c.RunAs.User {
		h.ops.set(at+"/securityContext/runAsUser", encode(ids.User))
	}
	if index < slot {
		h.ops.move(&h.list, index, slot-1)
		h.inits = slices.Insert(slices.Delete(slices.Clone(h.inits), index, index+1), slot-1, c)
	}
}

// sameImage reports whether image may be ours, as a webhook leaves it that moves images to a mirror or pins them.
func sameImage(image, ours string) bool {
	return strings.Contains(image, "@") || path.Base(image) == path.Base(ours)
}
