package wiring

import "slices"

// asksForRelay keeps a relay that the pod has, since a copy of a pod lacks its annotations.
func (p *Pod) asksForRelay(account Account) bool {
	return nearest(p.hasRelay(), ParseToggle(p.setting(RelayAnnotation)), account.Relay)
}

// hasRelay reports whether a review has added the relay.
func (p *Pod) hasRelay() bool {
	i := indexOf(p.InitContainers, RelayContainer)
	return i >= 0 && p.InitContainers[i].defines(envAddedImage)
}

func (c *Container) usesRelay() bool { return c.value(EnvFullURI) == RelayURI && c.sets(envAuthValue) }

// namesEndpoint reports whether a container has its own idea of where to ask or what to show, which keeps it from the relay.
func (c *Container) namesEndpoint() bool {
	return c.defines(EnvFullURI) || c.defines(EnvTokenFile) || c.defines(envAuthValue)
}

// relayHeader is what a container must send the relay. A request that the pod is
// tricked into making lacks it, and it is of no use in any other pod.
func relayHeader() variable {
	return variable{name: envAuthValue, source: encoded(`{"fieldRef":{"fieldPath":"metadata.uid"}}`)}
}

// leadsToSTS reports whether a variable says how an SDK reaches STS.
func leadsToSTS(name string) bool {
	switch name {
	case "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT",
		"HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy":
		return true
	}
	return false
}

type probeJSON struct {
	Exec struct {
		Command []string `json:"command"`
	} `json:"exec"`
	PeriodSeconds    int `json:"periodSeconds"`
	TimeoutSeconds   int `json:"timeoutSeconds"`
	FailureThreshold int `json:"failureThreshold"`
}

// patchRelay makes the pod have a relay for today's association, if any container uses one.
func (h *helpers) patchRelay() {
	var association string
	if h.Route == RelayToSTS {
		association = literal(string(encode(h.facts.Declaration)))
	}
	if index := indexOf(h.inits, RelayContainer); h.hasRelay {
		if h.relayed > 0 && h.inits[index].value(envAssociation) == association {
			h.settle(index, networkSlot(h.inits))
			return
		}
		h.remove(index)
	}
	if h.relayed > 0 {
		h.add(networkSlot(h.inits), h.newRelay(association))
	}
}

func (h *helpers) newRelay(association string) helperJSON {
	e := h.edit(&Container{}, Agent)
	e.vars = append(e.vars, relayHeader())
	if association != "" {
		e.vars = append(e.vars, variable{name: envAssociation, value: association})
		// It calls STS as the SDK of the pod's own program would.
		app := max(0, slices.IndexFunc(h.pod.Containers, func(c Container) bool { return !isMeshProxy(c) }))
		for _, c := range h.pod.Containers[app:min(app+1, len(h.pod.Containers))] {
			for _, v := range c.Env {
				if leadsToSTS(v.Name) {
					e.vars = append(e.vars, v.copy())
				}
			}
		}
	}
	relay := h.newHelper(RelayContainer, e, "relay")
	relay.RestartPolicy = "Always"
	// The kubelet's own probes cannot reach the pod's loopback address.
	relay.StartupProbe = &probeJSON{PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: 120}
	relay.StartupProbe.Exec.Command = []string{agentProgram, "relay", "--check"}
	if h.pod.HasResources {
		// A sidecar's requests count towards those of the pod as a whole, which may have none to spare.
		for i, name := range resourceNames[:memory+1] {
			if relay.Resources.Requests[name] != "" {
				relay.Resources.Requests[name] = larger("0", h.facts.Site.Minimum[i])
			}
		}
	}
	return relay
}
