package wiring

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Pass holds what differs between two patches of the same pod.
type Pass struct {
	// Version goes into [WiredAnnotation].
	Version string
	// Random spreads token lifetimes, so that pods do not rotate in step.
	Random uint32
	// Unsure means that a look-up got no answer, so the account may have a role that the facts lack.
	Unsure bool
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
	// maxPatchBytes is enough for maxWiredContainers. With more, etcd might refuse the pod.
	maxPatchBytes      = 1 << 20
	maxWiredContainers = 1000
)

// patcher builds the patch for one pod.
type patcher struct {
	*Settings
	Result
	pod   *Pod
	facts *Facts
	pass  Pass
	// account has the role of its ConfigMap entry under rule irsa.
	account Account
	ops     operations
	tokens  tokenSupply
	// unmarked is the pod's [Pod.unmarkedRule].
	unmarked Rule
	// hasRelay says that an earlier review added the relay.
	hasRelay bool
	// role and session are for the route [WebIdentity].
	role, session string
	// region and regionalSTS are what the pod's containers get by default.
	region      string
	regionalSTS bool
	// wired counts the containers that use the agent afterwards, and relayed those of them that use the relay.
	wired, relayed int
	// mixed goes into the stamp.
	mixed bool
}

// Patch decides about a pod and returns the changes that carry the decision
// out. A pass over a pod that it has patched is empty.
func (s *Settings) Patch(p *Pod, f Facts, pass Pass) Result {
	w := patcher{Settings: s, Result: Result{Decision: s.Decide(p, f)}, pod: p, facts: &f, pass: pass, account: f.Account}
	if w.Rule == RuleSkipped {
		return w.Result
	}
	w.checkChoices()
	w.unmarked, w.hasRelay = p.unmarkedRule(), p.hasRelay()
	wiredBefore := slices.ContainsFunc(p.Containers, func(c Container) bool { return len(w.earlierRun(&c)) > 0 })
	if w.Rule == RuleNone && !wiredBefore || wiredBefore && pass.Unsure && w.Route == Unreachable {
		return w.Result
	}

	w.prepare()
	skipped := s.skippedContainers(p)
	w.patchContainers(initContainers, p.InitContainers, skipped)
	w.patchContainers("/containers", p.Containers, skipped)
	if len(w.ops.text) > maxPatchBytes {
		return Result{Decision: w.Decision, Warnings: []string{"podcreds: the pod is left unwired, because wiring would add more than 1 MiB to it"}}
	}
	// Helpers shift the init containers, so they come after the changes to those.
	w.patchHelpers()
	if _, labelled := p.Labels[PodIdentityLabel]; w.wired > 0 && !labelled {
		w.ops.setKey("/metadata/labels", p.Labels, PodIdentityLabel, "enabled")
	}
	w.tokens.addVolume(&w.ops, w.expiration())
	if stamp := (Stamp{Rule: w.Rule, Version: pass.Version, Mixed: w.mixed}); w.ops.text != nil && p.Stamp() != stamp {
		if w.Rule == RuleNone && w.wired > 0 {
			stamp.Rule = cmp.Or(p.Stamp().Rule, RuleLateBinding)
		}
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

// checkChoices warns of the settings that might have led to another rule.
func (w *patcher) checkChoices() {
	w.checkToggle(w.pod.LateBinding(), "the pod's label", LateBindingLabel)
	w.checkToggle(w.account.LateBinding, "the service account's label", LateBindingLabel)
	w.checkToggle(w.facts.Namespace, "the namespace's label", LateBindingLabel)
	if w.account.BlankRole {
		w.warn("the service account's annotation " + w.AnnotationPrefix + roleSuffix + " is ignored: it holds a placeholder, not a role")
	}
}

// prepare works out what all containers of the pod get.
func (w *patcher) prepare() {
	w.checkRoute()
	if w.Rule == RuleIRSA {
		w.account = w.account.withRole(w.facts.Mapped)
		w.role = w.account.Role
		w.tokens = w.irsaTokens()
		if role := w.account.Role; !strings.HasPrefix(role, "arn:") || !strings.Contains(role, ":role/") || strings.Contains(role, "${") {
			w.warn(fmt.Sprintf("AWS will refuse the service account's role %.200q: it is not the ARN of a role", role))
		}
	} else {
		// One audience serves every route, and so does one trust policy.
		w.tokens = w.agentTokens(w.pod)
		if spec := &w.facts.Declaration; w.Route == WebIdentity {
			w.role, w.session = spec.RoleARN, spec.Session(w.pod.Namespace, w.pod.Name)
		}
	}
	injectRegion := ParseToggle(w.pod.setting(RegionAnnotation))
	w.checkToggle(injectRegion, "the pod's annotation", RegionAnnotation)
	w.checkToggle(w.account.InjectRegion, "the service account's annotation", RegionAnnotation)
	if w.account.RegionalSTS == Invalid {
		w.checkToggle(Invalid, "the service account's annotation", w.AnnotationPrefix+regionalSTSSuffix)
	}
	if w.regionalSTS = nearest(w.RegionalSTS, w.account.RegionalSTS); nearest(true, injectRegion, w.account.InjectRegion) {
		w.region = w.Region
	}
}

func (w *patcher) expiration() int64 {
	seconds, ok := parseExpiration(w.annotation(w.pod, expirationSuffix))
	if !ok {
		w.warn("the pod's annotation " + w.AnnotationPrefix + expirationSuffix + " is ignored: it must be a number of seconds")
	}
	if w.account.BadExpiration {
		w.warn("the service account's annotation " + w.AnnotationPrefix + expirationSuffix + " is ignored: it must be a number of seconds")
	}
	seconds = cmp.Or(seconds, w.account.TokenExpiration, clampExpiration(w.TokenExpiration))
	if w.Rule != RuleIRSA && seconds == defaultExpiration {
		seconds -= int64(w.pass.Random % (expirationJitter + 1))
	}
	return seconds
}

// annotation returns one of the AWS webhook's annotations of a pod.
func (s *Settings) annotation(p *Pod, suffix string) string {
	if len(p.Annotations) == 0 {
		return ""
	}
	return p.Annotations[s.AnnotationPrefix+suffix]
}

const initContainers = "/initContainers"

func (w *patcher) patchContainers(field string, containers []Container, skipped map[string]bool) {
	all := list{owner: "/spec", field: field}
	var beforeRelay int
	if field == initContainers {
		beforeRelay = max(networkSlot(containers), indexOf(containers, RelayContainer)+1)
	}
	for i := range containers {
		c := &containers[i]
		if skipped[c.Name] || len(w.ops.text) > maxPatchBytes {
			continue
		}
		at := all.item(i)
		if field == initContainers {
			w.refreshImage(c, at)
		}
		route := w.Route
		if i < beforeRelay && (route == Relay || c.Name == RelayContainer) {
			route = Agent
		}
		e := w.edit(c, route)
		e.apply(&w.ops, at)
	}
}
