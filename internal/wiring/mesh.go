package wiring

import (
	"slices"
	"strings"
)

// A service mesh sends the pod's traffic through a proxy. Until that runs, only
// the proxy's own uid has a network. Meshes are known by their containers' names.

func isMeshProxy(c Container) bool {
	switch c.Name {
	case "istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "envoy-sidecar", "envoy":
		return true
	}
	return strings.Contains(c.Name, "mesh") && (c.Sidecar || strings.Contains(c.Name, "proxy"))
}

// checksRedirect reports whether an init container is there to confirm that a
// CNI plugin has redirected the pod's traffic before any container started.
func checksRedirect(c Container) bool {
	return c.Name == "istio-validation" || c.Name == "linkerd-network-validator" || c.Name == "kuma-validation"
}

// networkSlot returns the first position among the init containers where a helper can work.
func networkSlot(inits []Container) (slot int) {
	for i, c := range inits {
		// Velero restores volumes only while its container is the first.
		if c.Sidecar && isMeshProxy(c) || i == 0 && c.Name == "restore-wait" {
			slot = i + 1
		}
	}
	return slot
}

// bypassUser returns the proxy's ids if an init container needs them to have a
// network: the redirect is in place from the start, and the proxy is no native sidecar.
func (p *Pod) bypassUser() RunAs {
	proxy := slices.IndexFunc(p.Containers, isMeshProxy)
	if proxy < 0 || !slices.ContainsFunc(p.InitContainers, checksRedirect) {
		return RunAs{}
	}
	return p.Containers[proxy].RunAs
}
