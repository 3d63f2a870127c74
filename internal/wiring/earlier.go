package wiring

import "slices"

// A pod may come back with the wiring of an earlier review: from a backup, as a
// copy, or by reinvocation. What podcreds added then is brought up to date, and
// what the user wrote must stay, so the two have to be told apart.
//
// podcreds writes its variables as one run: the region, if it adds one, and
// directly after it those that name the credentials. It marks the token's mount
// by spelling out a default that nobody else does. Unlike an annotation, that
// survives `kubectl debug --copy-to`, and holds for one container.
const (
	markField = "recursiveReadOnly"
	markValue = "Disabled"
)

// run is the entries of a container's env that an earlier review added, in order.
type run []EnvVar

func (r run) has(name string) bool {
	return slices.ContainsFunc(r, func(v EnvVar) bool { return v.Name == name })
}

// inRun reports whether a variable of this name is part of the run.
func inRun(name string) bool {
	switch name {
	case EnvFullURI, EnvTokenFile, envAuthValue, EnvRoleARN, envSessionName, EnvWebIdentityFile:
		return true
	}
	return isRegion(name)
}

// unmarkedRule returns the stamp's rule if the stamp alone says whose the
// variables are: the pod has lost its marks or never had any, and came with no wiring.
func (p *Pod) unmarkedRule() Rule {
	stamp := p.Stamp()
	marked := func(c Container) bool { return slices.ContainsFunc(c.Mounts, func(m Mount) bool { return m.Marked }) }
	if stamp.Rule == "" || stamp.Mixed || slices.ContainsFunc(p.Containers, marked) || slices.ContainsFunc(p.InitContainers, marked) {
		return ""
	}
	return stamp.Rule
}

// earlierRun finds what an earlier review added to a container.
func (w *patcher) earlierRun(c *Container) (found run) {
	follows := func(i int) bool { return i > 0 && c.Env[i-1].Index+1 == c.Env[i].Index }
	for i, last := range c.Env {
		if !follows(i) {
			continue
		}
		start := i - 1
		if c.Env[start].Name == envSessionName && follows(start) {
			start--
		}
		if len(found) > maxRun || !w.addedCredentials(c, c.Env[start], last) {
			continue
		}
		pair := start
		for follows(start) && isRegion(c.Env[start-1].Name) {
			start--
		}
		if !looksLikeOurRegion(c.Env[start:pair]) {
			start = pair
		}
		found = append(found, c.Env[start:i+1]...)
	}
	return found
}

// addedCredentials reports whether podcreds wrote two neighbouring entries to name a container's credentials.
func (w *patcher) addedCredentials(c *Container, first, last EnvVar) bool {
	agent := first.Name == EnvFullURI && last.Name == EnvTokenFile
	webIdentity := first.Name == EnvRoleARN && last.Name == EnvWebIdentityFile
	if first.Opaque || !agent && !webIdentity {
		return first.Value == RelayURI && last.Name == envAuthValue && w.hasRelay
	}
	mount, _ := c.mountAt(unixPath(last.Value))
	return mount.Marked || mount.Volume != "" && (agent && w.unmarked.Wires() || webIdentity && w.unmarked == RuleIRSA)
}

// maxRun stops the search in a container that repeats the variables without end.
const maxRun = 1000

// managedRun returns the managed webhook's two variables. Its label shows that it has wired the pod.
func (p *Pod) managedRun(c *Container) run {
	uri, _ := c.Lookup(EnvFullURI)
	file, _ := c.Lookup(EnvTokenFile)
	if _, labelled := p.Labels[PodIdentityLabel]; labelled && isDefaultURI(uri.Value) && file.Index == uri.Index+1 && file.Value == Defaults().AgentToken.path() {
		return run{uri, file}
	}
	return nil
}

// hadOtherRole reports whether an earlier review gave the pod an IRSA role that is not today's.
func (w *patcher) hadOtherRole() bool {
	other := func(v EnvVar) bool { return v.Name == EnvRoleARN && !isRole(v.Value, w.role) }
	had := func(c Container) bool {
		return slices.ContainsFunc(c.Env, other) && slices.ContainsFunc(w.earlierRun(&c), other)
	}
	return slices.ContainsFunc(w.pod.Containers, had) || slices.ContainsFunc(w.pod.InitContainers, had)
}

// without returns the container as it was before the run was added. Indexes stay as they are.
func (c *Container) without(r run) *Container {
	if len(r) == 0 {
		return c
	}
	before := *c
	before.Env = slices.DeleteFunc(slices.Clone(c.Env), func(v EnvVar) bool {
		_, added := slices.BinarySearchFunc(r, v.Index, func(v EnvVar, index int) int { return v.Index - index })
		return added
	})
	return &before
}
