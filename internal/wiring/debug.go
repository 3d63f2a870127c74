package wiring

import (
	"path"
	"slices"
)

// PatchDebuggers gives each new ephemeral container the credentials of its
// target, or with no target those of the first container that has any. It
// returns nil if nothing changes.
//
// The pod's volumes and earlier containers can no longer change, so it goes by what the pod has and needs no facts.
func (s *Settings) PatchDebuggers(p *Pod, earlier map[string]bool) []byte {
	if p.Skipped() {
		return nil
	}
	var ops operations
	all, skipped := list{owner: "/spec", field: "/ephemeralContainers"}, s.skippedContainers(p)
	targets := slices.Concat(p.Containers, p.InitContainers)
	volumes, relay := p.volumeIndex(), p.hasRelay()
	targets = slices.DeleteFunc(targets, func(c Container) bool {
		if c.usesWebIdentity() {
			_, hasToken := volumes.at(&c, c.ownTokenFile(EnvWebIdentityFile))
			return !hasToken
		}
		wired := c.ownTokenFile(EnvTokenFile) != "" && s.problem(&c, volumes) == ""
		return !wired && (!relay || !c.usesRelay())
	})
	for i := range p.Debuggers {
		c := &p.Debuggers[i]
		if earlier[c.Name] || skipped[c.Name] || len(ops.text) > maxPatchBytes {
			continue
		}
		j := slices.IndexFunc(targets, func(t Container) bool { return t.Name == c.Target || c.Target == "" && !isMeshProxy(t) })
		if j >= 0 {
			e := s.imitate(p, c, &targets[j])
			e.apply(&ops, all.item(i))
		}
	}
	return ops.finish()
}

// imitate returns the edit that gives a container the variables and the token of another.
func (s *Settings) imitate(p *Pod, c, target *Container) edit {
	e := edit{own: c}
	take := func(names ...string) {
		if slices.ContainsFunc(names, c.defines) {
			return
		}
		for _, v := range target.Env {
			if slices.Contains(names, v.Name) {
				e.vars = append(e.vars, v.copy())
			}
		}
	}
	take(EnvRegionalSTS)
	take(EnvDefaultRegion, EnvRegion)
	if slices.ContainsFunc([]string{EnvFullURI, EnvTokenFile, envAuthValue, EnvRoleARN, EnvWebIdentityFile}, c.defines) {
		return e
	}
	// SDKs prefer web identity where a container has both.
	if target.usesWebIdentity() {
		take(EnvRoleARN)
		take(envSessionName)
		e.shareToken(p, target, EnvWebIdentityFile, s.IRSAToken)
		return e
	}
	take(EnvFullURI)
	if target.usesRelay() {
		e.vars = append(e.vars, relayHeader())
	} else {
		e.shareToken(p, target, EnvTokenFile, s.AgentToken)
	}
	take(EnvMetadataDisabled)
	take(EnvMetadataMode)
	e.overrides = proxyBypass(c, hostOf(target.value(EnvFullURI)))
	return e
}

// shareToken mounts the token that a variable of target names. An ephemeral
// container may not use subPath, so such a token goes to its usual place.
func (e *edit) shareToken(p *Pod, target *Container, variable string, usual Token) {
	file := target.ownTokenFile(variable)
	token, _ := p.volumeIndex().at(target, file)
	mount, _ := target.mountAt(file)
	if usual.Volume, usual.File = mount.Volume, token.File; path.Join(mount.Path, token.File) == file {
		usual.MountPath = mount.Path
	}
	tokens := newTokenSupply(p, usual, [2]string{token.Audience, token.Audience})
	file, e.mount = tokens.supply(e.own, variable, nil)
	e.want(variable, p.nativePath(file))
}
