package wiring

import (
	"fmt"
	"strings"
)

// edit works out the change to one container.
func (w *patcher) edit(c *Container, route Route) edit {
	e := edit{old: w.earlierRun(c)}
	if w.pass.Unsure && route != WebIdentity && e.old.has(EnvRoleARN) {
		e.old = nil
	}
	e.own = c.without(e.old)
	w.mixed = w.mixed || e.own.defines(EnvFullURI) || e.own.defines(EnvRoleARN)
	if w.Rule == RuleNone && (!e.old.has(EnvFullURI) || w.pod.Agentless()) {
		// A role that the account has lost goes. The agent's address may stay, since the agent serves today's role.
		return e
	}
	if len(e.old) == 0 && (route.relayed() || route == Agent && w.agentMoved() || route == WebIdentity && w.pod.Agentless()) {
		e.old = w.pod.managedRun(c)
		e.own = c.without(e.old)
	}

	e.vars = make([]variable, 0, 6)
	if w.regionalSTS {
		e.want(EnvRegionalSTS, "regional")
	}
	e.vars = appendRegion(e.vars, e.own, w.region)
	switch {
	case route == WebIdentity:
		w.injectWebIdentity(&e)
	case !w.hasOwnEndpoint(e.own):
		w.wire(&e, route)
		w.removeManagedIRSA(&e)
		w.wired++
	}
	return e
}

// wantCredentials adds a variable that says where credentials come from, and
// one that names the token to show there.
func (w *patcher) wantCredentials(e *edit, name, value, fileVariable string) (file string) {
	file, e.mount = w.tokens.supply(e.own, fileVariable, e.old)
	// The mark would make any entries that name this token pass for ours.
	shared := e.own.ownTokenFile(EnvTokenFile) == file || e.own.ownTokenFile(EnvWebIdentityFile) == file
	e.mount.marked = e.mount.volume != "" && !shared && !e.own.defines(name) && !e.own.defines(fileVariable)
	e.want(name, value)
	if w.session != "" && !e.own.defines(name) && !e.own.defines(fileVariable) {
		e.want(envSessionName, w.session)
	}
	e.want(fileVariable, w.pod.nativePath(file))
	return file
}

func (w *patcher) injectWebIdentity(e *edit) {
	c, role := e.own, w.role
	if c.blanks(EnvRoleARN) || c.blanks(EnvWebIdentityFile) {
		return
	}
	if c.sets(EnvRoleARN) && !c.defines(EnvWebIdentityFile) && !isRole(c.value(EnvRoleARN), role) {
		// Programs use the variable for a role that they assume themselves. With the token's file SDKs would start out as that role.
		w.warn(fmt.Sprintf("container %.63q does not get the service account's role, because it sets %s to something else", c.Name, EnvRoleARN))
		_, e.mount = w.tokens.supply(c, EnvWebIdentityFile, nil)
		return
	}
	if written := c.value(EnvRoleARN); written != role && trim(written) == role {
		// The managed webhook passes the annotation on with its stray quotes.
		e.overrides = append(e.overrides, variable{name: EnvRoleARN, value: literal(role)})
	}
	w.wantCredentials(e, EnvRoleARN, role, EnvWebIdentityFile)
}

// isRole reports whether a variable's value, as we or the AWS webhook would write it, names a role.
func isRole(value, role string) bool {
	return trim(value) == role || strings.ReplaceAll(value, "$$", "$") == role
}

func (w *patcher) wire(e *edit, route Route) {
	c, uri := e.own, RelayURI
	if route.relayed() && !c.namesEndpoint() {
		e.vars = append(e.vars, variable{name: EnvFullURI, value: uri}, relayHeader())
		w.relayed++
	} else {
		uri = w.wireToAgent(e)
	}
	if w.Rule == RuleLateBinding && !w.pod.HostNetwork {
		e.want(EnvMetadataDisabled, "true")
	}
	host := hostOf(uri)
	if strings.Contains(host, ":") {
		// Without it the Java SDKs refuse an IPv6 credential endpoint.
		e.want(EnvMetadataMode, "IPv6")
	}
	e.overrides = append(e.overrides, proxyBypass(c, host)...)
}

func (w *patcher) wireToAgent(e *edit) (uri string) {
	c, uri := e.own, w.AgentURI
	if v, defined := c.Lookup(EnvFullURI); defined && !v.Opaque {
		if isDefaultURI(v.Value) && w.agentMoved() {
			e.overrides = append(e.overrides, variable{name: EnvFullURI, value: literal(uri)})
		} else {
			uri = v.Value
		}
	}
	file := w.wantCredentials(e, EnvFullURI, uri, EnvTokenFile)
	if own := c.ownTokenFile(EnvTokenFile); own != "" && own != file {
		if _, ok := w.tokens.index.at(c, own); !ok {
			w.warn(fmt.Sprintf("container %.63q sets %s to a path where no service account token is mounted", c.Name, EnvTokenFile))
		}
	}
	return uri
}

// removeManagedIRSA undoes the IRSA variables of a managed webhook that had not
// yet heard of the association, or that took a placeholder for a role.
func (w *patcher) removeManagedIRSA(e *edit) {
	c, role := e.own, w.account.withRole(w.facts.Mapped).Role
	outranked := w.facts.EKS && !w.facts.EKSUnknown && role != ""
	if !c.sets(EnvRoleARN) || !outranked && !w.account.BlankRole {
		return
	}
	ours, managed := w.IRSAToken, Defaults().IRSAToken
	injected := func(v EnvVar) bool {
		switch v.Name {
		case EnvRoleARN:
			return outranked && isRole(v.Value, role) || !v.Opaque && parseName(v.Value) == ""
		case EnvWebIdentityFile:
			return v.Value == managed.path() || v.Value == ours.path()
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
			e.removals = append(e.removals, v)
		}
	}
}
