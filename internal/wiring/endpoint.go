package wiring

import (
	"net/netip"
	"net/url"
	"strings"

	"podcreds.io/podcreds/internal/podidentity"
)

// hostOf returns a URL's host without port or brackets, or "".
func hostOf(uri string) string {
	switch uri {
	case "":
		return ""
	case DefaultURI:
		return podidentity.IPv4
	}
	parsed, err := url.Parse(uri)
	if err != nil {
		return ""
	}
	return parsed.Hostname()
}

// agentMoved reports whether the operator took the agent off port 80, where
// the managed webhook sends pods.
func (s *Settings) agentMoved() bool {
	parsed, err := url.Parse(s.AgentURI)
	return err == nil && parsed.Port() != "" && parsed.Port() != "80"
}

// hasOwnEndpoint reports whether the user opted a container out of the agent,
// or pointed it at a service that must not be sent the pod's token.
func (s *Settings) hasOwnEndpoint(c *Container) bool {
	if c.blanks(EnvFullURI) || c.blanks(EnvTokenFile) {
		return true
	}
	uri, defined := c.Lookup(EnvFullURI)
	if !defined {
		return false
	}
	if c.sets(envAuthValue) && !c.defines(EnvTokenFile) {
		return true
	}
	if uri.Opaque || uri.Value == s.AgentURI {
		return false
	}
	host := hostOf(uri.Value)
	if host == podidentity.IPv4 || host == podidentity.IPv6 || host == hostOf(s.AgentURI) || host == "localhost" {
		return false
	}
	address, err := netip.ParseAddr(host)
	return err != nil || !address.IsLoopback()
}

// envChange sets a variable: in place at index, or at the end if index is -1.
type envChange struct {
	index       int
	name, value string
}

// proxyBypass returns the changes that keep requests for host, which carry the
// pod's token, away from an HTTP proxy. No entry of the user's is lost.
func proxyBypass(c *Container, host string) []envChange {
	if host == "" || !c.sets("HTTP_PROXY") && !c.sets("http_proxy") && !c.sets("ALL_PROXY") && !c.sets("all_proxy") {
		return nil
	}
	// Clients differ in which spelling they prefer, and fall back to the other.
	// Giving a value to an unused spelling would hide the used one.
	used := c.sets("NO_PROXY") || c.sets("no_proxy")
	var changes []envChange
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		v, defined := c.Lookup(name)
		switch {
		case v.Opaque:
			changes = append(changes, envChange{-1, name, "$(" + name + ")," + literal(host)})
		case v.Value != "":
			if !bypasses(v.Value, literal(host)) {
				changes = append(changes, envChange{v.Index, name, v.Value + "," + literal(host)})
			}
		case used:
		case defined:
			changes = append(changes, envChange{v.Index, name, literal(host)})
		case c.HasEnvFrom:
			// env outranks envFrom, so carry over what that may hold. The kubelet
			// leaves an undefined reference as text, which matches no host.
			changes = append(changes, envChange{-1, name, inherited(name) + literal(host)})
		default:
			changes = append(changes, envChange{-1, name, literal(host)})
		}
	}
	return changes
}

func inherited(name string) string {
	if name == "NO_PROXY" {
		return "$(NO_PROXY),$(no_proxy),"
	}
	return "$(NO_PROXY),"
}

// bypasses looks for the host itself, since many clients do not read CIDR ranges.
func bypasses(list, host string) bool {
	if strings.TrimSpace(list) == "*" {
		return true
	}
	for entry := range strings.SplitSeq(list, ",") {
		if strings.EqualFold(strings.TrimSpace(entry), host) {
			return true
		}
	}
	return false
}
