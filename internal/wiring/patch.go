package wiring

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Pass holds what differs between two patches of the same pod.
type Pass struct {
	// Version goes into [WiredAnnotation].
	Version string
	// Random spreads token lifetimes, so that pods do not rotate in step.
	Random uint32
}

// Result is the outcome of admission for one pod.
type Result struct {
	Decision
	// Patch is a JSON Patch, or nil when the pod needs no change.
	Patch []byte
	// Warnings name the settings that were ignored, for the pod's creator.
	Warnings []string
}

const (
	// maxWarnings keeps a reply within the 4 KiB of warnings that the API server passes on.
	maxWarnings = 10
	// maxPatchBytes is enough for 1,000 containers. With more, etcd might refuse the pod.
	maxPatchBytes = 1 << 20
)

// patcher builds the patch for one pod.
type patcher struct {
	*Settings
	Result
	pod     *Pod
	account Account
	ops     operations
	tokens  tokenSupply
	// confirmed means that EKS has just said that the account has an association.
	confirmed bool
}

// Patch decides about a pod and returns the changes that carry the decision
// out. A pass over a pod that it has patched is empty.
func (s *Settings) Patch(p *Pod, f Facts, pass Pass) Result {
	w := patcher{Settings: s, Result: Result{Decision: s.Decide(p, f)}, pod: p, account: f.Account, confirmed: f.EKS && !f.EKSUnknown}
	if w.Rule == RuleSkipped {
		return w.Result
	}
	w.checkToggle(p.LateBinding(), "the pod's label", LateBindingLabel)
	w.checkToggle(f.Account.LateBinding, "the service account's label", LateBindingLabel)
	w.checkToggle(f.Namespace, "the namespace's label", LateBindingLabel)
	if w.Rule == RuleNone {
		return w.Result
	}

	if w.Rule == RuleIRSA {
		w.account = f.Account.withRole(f.Mapped)
		token := s.IRSAToken
		token.Audience = cmp.Or(w.account.Audience, token.Audience)
		// Which audience a role trusts is not known here, so any token will do.
		w.tokens = newTokenSupply(p, token, func(ProjectedToken) bool { return true })
	} else {
		w.tokens = newTokenSupply(p, s.AgentToken, s.suitsAgent)
	}
	common, skipped := w.commonVariables(), s.skippedContainers(p)
	wired := w.patchContainers("/spec/initContainers", p.InitContainers, skipped, common, f.Mapped)
	wired += w.patchContainers("/spec/containers", p.Containers, skipped, common, f.Mapped)
	if len(w.ops.text) > maxPatchBytes {
		return Result{Decision: w.Decision, Warnings: []string{"podcreds: the pod is left unwired, because wiring would add more than 1 MiB to it"}}
	}
	if w.Rule.Wires() && wired > 0 {
		// The gate shifts every init container, so it comes after their changes.
		w.addGate(common)
		if _, labelled := p.Labels[PodIdentityLabel]; !labelled {
			w.ops.setKey("/metadata/labels", p.Labels, PodIdentityLabel, "enabled")
		}
	}
	w.tokens.addVolume(&w.ops, p, w.expiration(pass.Random))
	if stamp := (Stamp{Rule: w.Rule, Version: pass.Version}); w.ops.text != nil && p.Stamp() != stamp {
		w.ops.setKey("/metadata/annotations", p.Annotations, WiredAnnotation, stamp.String())
	}
	w.Result.Patch = w.ops.finish()
	return w.Result
}

func (w *patcher) warn(text string) {
	if len(w.Warnings) < maxWarnings {
		w.Warnings = append(w.Warnings, "podcreds: "+text)
	}
}

func (w *patcher) checkToggle(t Toggle, where, key string) {
	if t == Invalid {
		w.warn(fmt.Sprintf(`%s %s is ignored: it must be "true" or "false"`, where, key))
	}
}

func (w *patcher) expiration(random uint32) int64 {
	key := w.AnnotationPrefix + expirationSuffix
	seconds, ok := parseExpiration(w.pod.Annotations[key])
	if !ok {
		w.warn("the pod's annotation " + key + " is ignored: it must be a number of seconds")
	}
	if w.account.BadExpiration {
		w.warn("the service account's annotation " + key + " is ignored: it must be a number of seconds")
	}
	seconds = cmp.Or(seconds, w.account.TokenExpiration, clampExpiration(w.TokenExpiration))
	if w.Rule.Wires() && seconds == defaultExpiration {
		seconds -= int64(random % (expirationJitter + 1))
	}
	return seconds
}

// commonVariables returns what IRSA and the agent's pods both get.
func (w *patcher) commonVariables() []envJSON {
	injectRegion := ParseToggle(w.pod.Annotations[RegionAnnotation])
	w.checkToggle(injectRegion, "the pod's annotation", RegionAnnotation)
	w.checkToggle(w.account.InjectRegion, "the service account's annotation", RegionAnnotation)
	w.checkToggle(w.account.RegionalSTS, "the service account's annotation", w.AnnotationPrefix+regionalSTSSuffix)

	vars := make([]envJSON, 0, 3)
	if nearest(w.RegionalSTS, w.account.RegionalSTS) {
		vars = append(vars, envJSON{EnvRegionalSTS, "regional"})
	}
	if w.Region != "" && nearest(true, injectRegion, w.account.InjectRegion) {
		vars = append(vars, envJSON{EnvDefaultRegion, w.Region}, envJSON{EnvRegion, w.Region})
	}
	return vars
}

// edit is the change to one container.
type edit struct {
	// vars are the wanted variables. Those that the container defines are dropped.
	vars    []envJSON
	changes []envChange
	// removals are indexes into env, in ascending order.
	removals []int
	mount    *mountJSON
}

// patchContainers returns how many of the containers use the agent afterwards.
func (w *patcher) patchContainers(base string, containers []Container, skipped map[string]bool, common []envJSON, mapped MappedRole) (wired int) {
	all := list{path: base}
	for i := range containers {
		c := &containers[i]
		if skipped[c.Name] || len(w.ops.text) > maxPatchBytes {
			continue
		}
		e := edit{vars: append(make([]envJSON, 0, 8), common...)}
		switch {
		case w.Rule == RuleIRSA:
			w.injectIRSA(c, &e)
		case !w.hasOwnEndpoint(c):
			w.wire(c, &e)
			w.removeWebIdentity(c, &e, w.account.withRole(mapped).Role)
			wired++
		}
		w.apply(all.item(i), c, e)
	}
	return wired
}

func (w *patcher) injectIRSA(c *Container, e *edit) {
	if c.blanks(EnvRoleARN) || c.blanks(EnvWebIdentityFile) {
		return
	}
	var file string
	file, e.mount = w.tokens.supply(c, EnvWebIdentityFile)
	if c.sets(EnvRoleARN) && !c.defines(EnvWebIdentityFile) && !isRole(c.value(EnvRoleARN), w.account.Role) {
		// Programs use the variable for a role that they assume themselves. With the token's file SDKs would start out as that role.
		w.warn(fmt.Sprintf("container %.63q does not get the service account's role, because it sets %s to something else", c.Name, EnvRoleARN))
		return
	}
	e.vars = append(e.vars, envJSON{EnvRoleARN, w.account.Role}, envJSON{EnvWebIdentityFile, w.pod.nativePath(file)})
}

// isRole reports whether a variable's value, as we or the AWS webhook would write it, names a role.
func isRole(value, role string) bool {
	return strings.TrimSpace(value) == role || strings.ReplaceAll(value, "$$", "$") == role
}

func (w *patcher) wire(c *Container, e *edit) {
	uri := w.AgentURI
	if v, defined := c.Lookup(EnvFullURI); defined && !v.Opaque {
		if (v.Value == DefaultURI || v.Value == DefaultURIIPv6) && w.agentMoved() {
			e.changes = append(e.changes, envChange{v.Index, v.Name, literal(uri)})
		} else {
			uri = v.Value
		}
	}
	var file string
	file, e.mount = w.tokens.supply(c, EnvTokenFile)
	if own := c.value(EnvTokenFile); own != "" && unixPath(own) != file {
		if _, ok := w.tokens.index.at(c, own); !ok {
			w.warn(fmt.Sprintf("container %.63q sets %s to a path where no service account token is mounted", c.Name, EnvTokenFile))
		}
	}
	e.vars = append(e.vars, envJSON{EnvFullURI, uri}, envJSON{EnvTokenFile, w.pod.nativePath(file)})
	if w.Rule == RuleLateBinding && !w.pod.HostNetwork {
		e.vars = append(e.vars, envJSON{EnvMetadataDisabled, "true"})
	}
	host := hostOf(uri)
	if strings.Contains(host, ":") {
		// Without it the Java SDKs refuse an IPv6 credential endpoint.
		e.vars = append(e.vars, envJSON{EnvMetadataMode, "IPv6"})
	}
	e.changes = append(e.changes, proxyBypass(c, host)...)
}

// removeWebIdentity undoes the IRSA variables of a managed webhook that had not
// yet heard of the association. Windows and Fargate have no agent, so there
// they are the pod's only way to a role.
func (w *patcher) removeWebIdentity(c *Container, e *edit, role string) {
	if !w.confirmed || role == "" || w.pod.Windows || w.pod.Fargate || !c.sets(EnvRoleARN) {
		return
	}
	ours, managed := w.IRSAToken, Defaults().IRSAToken
	injected := func(v EnvVar) bool {
		switch v.Name {
		case EnvRoleARN:
			return isRole(v.Value, role)
		case EnvWebIdentityFile:
			return v.Value == path.Join(managed.MountPath, managed.File) || v.Value == path.Join(ours.MountPath, ours.File)
		}
		return false
	}
	roleVar, _ := c.Lookup(EnvRoleARN)
	fileVar, _ := c.Lookup(EnvWebIdentityFile)
	if !injected(roleVar) || !injected(fileVar) {
		return
	}
	for _, v := range c.Env {
		if injected(v) {
			e.removals = append(e.removals, v.Index)
		}
	}
}

// apply orders the operations so that each index is still right when it is used.
func (w *patcher) apply(base string, c *Container, e edit) {
	env := list{path: base + "/env", exists: c.Env != nil}
	for _, change := range e.changes {
		if change.index >= 0 {
			add(&w.ops, env.item(change.index)+"/value", change.value)
		}
	}
	for _, index := range slices.Backward(e.removals) {
		w.ops.remove(env.item(index))
	}
	for _, v := range missing(c, e.vars) {
		insert(&w.ops, &env, "-", v)
	}
	for _, change := range e.changes {
		if change.index < 0 {
			insert(&w.ops, &env, "-", envJSON{change.name, change.value})
		}
	}
	if e.mount != nil {
		insert(&w.ops, &list{path: base + "/volumeMounts", exists: c.Mounts != nil}, "-", e.mount)
	}
}

// missing filters vars in place to those that the container lacks, escaped.
// Either region variable stands for both, or ours could outrank the user's.
func missing(c *Container, vars []envJSON) []envJSON {
	hasRegion := c.defines(EnvRegion) || c.defines(EnvDefaultRegion)
	vars = slices.DeleteFunc(vars, func(v envJSON) bool {
		return c.defines(v.Name) || hasRegion && (v.Name == EnvRegion || v.Name == EnvDefaultRegion)
	})
	for i := range vars {
		vars[i].Value = literal(vars[i].Value)
	}
	return vars
}
