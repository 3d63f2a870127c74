package explain

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/wiring"
)

// What may keep a wired pod's requests from the agent. None can be proved from outside the pod.
const (
	Proxy            check.Cause = "Proxy"
	Mesh             check.Cause = "Mesh"
	NetworkPolicy    check.Cause = "NetworkPolicy"
	CiliumPolicy     check.Cause = "CiliumPolicy"
	PodSecurityGroup check.Cause = "PodSecurityGroup"
	OtherCredentials check.Cause = "OtherCredentials"
	OldSDK           check.Cause = "OldSDK"
)

// suspects lists those for which the pod shows a sign, and last the one that leaves none.
func (e *evidence) suspects() []check.Fix {
	var fixes []check.Fix
	for _, c := range e.containers {
		if c.Wired && c.Proxied {
			fixes = append(fixes, check.Fix{Cause: Proxy, Text: "container " + c.Container +
				" has an HTTP proxy, and some SDKs send the request there, token included. Add " + e.address().Addr().String() + " to NO_PROXY."})
		}
	}
	fixes = slices.Concat(fixes, e.networkSuspects(false), e.hiddenVariables())
	return append(fixes, check.Fix{Cause: OldSDK, Text: "SDKs from before November 2023 refuse the agent's address, and say so in the program's log. If this finds such a line, upgrade the SDK:",
		Command: e.kubectl("logs", e.pod.Name, "--all-containers") + " | " + check.Shell("grep", "-F", e.address().Addr().String())})
}

// address returns where the pod's first wired container looks for the agent.
func (e *evidence) address() netip.AddrPort {
	uris := []string{}
	for _, c := range e.containers {
		if c.Wired {
			uris = append(uris, c.URI)
		}
	}
	for _, uri := range append(uris, wiring.DefaultURI) {
		host := endpoint(uri)
		ip, ipErr := netip.ParseAddr(host.Hostname())
		port, portErr := strconv.ParseUint(cmp.Or(host.Port(), "80"), 10, 16)
		if ipErr == nil && portErr == nil {
			return netip.AddrPortFrom(ip, uint16(port))
		}
	}
	return netip.AddrPort{}
}

// networkSuspects is never empty if certain says that the network is at fault.
func (e *evidence) networkSuspects(certain bool) []check.Fix {
	var fixes []check.Fix
	address := e.address()
	host := netip.PrefixFrom(address.Addr(), address.Addr().BitLen()).String()
	if !e.view.HostNetwork {
		if sidecar := e.sidecar(address.Addr()); sidecar != "" {
			fixes = append(fixes, check.Fix{Cause: Mesh, Text: "the sidecar " + sidecar + " carries the pod's traffic, and a mesh limited to registered hosts drops this request. Exclude " +
				host + "; in Istio, with the pod annotation " + istioExclusions + "."})
		}
		fixes = append(fixes, e.policies.blocking(e.pod, address)...)
		if hasSecurityGroup(e.pod) {
			fixes = append(fixes, check.Fix{Cause: PodSecurityGroup, Text: "the pod has its own security groups, and in strict mode its traffic bypasses the node. " +
				"Set POD_SECURITY_GROUP_ENFORCING_MODE=standard on the vpc-cni add-on and recreate the pod, or use IRSA."})
		}
	}
	if certain && len(fixes) == 0 {
		return []check.Fix{{Text: "Check that an agent serves the node, and that no network policy or firewall keeps the pod from " + address.String() + "."}}
	}
	return fixes
}

const istioExclusions = "traffic.sidecar.istio.io/excludeOutboundIPRanges"

func (e *evidence) sidecar(agent netip.Addr) string {
	excluded := slices.ContainsFunc(strings.Split(e.pod.Annotations[istioExclusions], ","), func(cidr string) bool { return covers(cidr, agent) })
	for _, c := range slices.Concat(e.view.InitContainers, e.view.Containers) {
		if c.Name == "istio-proxy" && !excluded || slices.Contains([]string{"linkerd-proxy", "envoy", "kuma-sidecar", "consul-dataplane"}, c.Name) {
			return c.Name
		}
	}
	return ""
}

func covers(cidr string, address netip.Addr) bool {
	prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr))
	return err == nil && prefix.Contains(address)
}

func hasSecurityGroup(pod *corev1.Pod) bool {
	const branchInterface = "vpc.amazonaws.com/pod-eni"
	return pod.Annotations[branchInterface] != "" || slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		_, asks := c.Resources.Limits[branchInterface]
		return asks
	})
}

// hiddenVariables names the places that may hold keys or a proxy which the pod's spec does not show.
func (e *evidence) hiddenVariables() []check.Fix {
	var fixes []check.Fix
	for _, c := range slices.Concat(e.pod.Spec.InitContainers, e.pod.Spec.Containers) {
		i := slices.IndexFunc(e.containers, func(s wiring.Status) bool { return s.Container == c.Name && s.Wired })
		if i < 0 {
			continue
		}
		if slices.Contains(e.containers[i].ShadowedBy, inventory.ProfileVariable) {
			fixes = append(fixes, check.Fix{Cause: OtherCredentials, Text: "container " + c.Name + " sets " + inventory.ProfileVariable + ". Credentials in that profile come before the agent."})
		}
		var sources []string
		for _, from := range c.EnvFrom {
			if from.SecretRef != nil {
				sources = append(sources, "secret/"+from.SecretRef.Name)
			} else if from.ConfigMapRef != nil {
				sources = append(sources, "configmap/"+from.ConfigMapRef.Name)
			}
		}
		if len(sources) > 0 {
			fixes = append(fixes, check.Fix{Cause: OtherCredentials, Text: "container " + c.Name + " takes variables from envFrom. Look there for AWS_ACCESS_KEY_ID, AWS_ROLE_ARN and HTTP_PROXY:",
				Command: e.kubectl(append([]string{"describe"}, sources...)...)})
		}
	}
	return fixes
}
