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

func isDefaultURI(uri string) bool { return uri == DefaultURI || uri == DefaultURIIPv6 }

// agentMoved reports whether the operator took the agent off port 80, where
// the managed webhook sends pods.
func (s *Settings) agentMoved() bool {
	if isDefaultURI(s.AgentURI) {
		return false
	}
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

// proxyBypass returns the entries that keep requests for host, which carry the
// pod's token, away from an HTTP proxy. They build on the user's own.
func proxyBypass(c *Container, host string) (entries []variable) {
	if host == "" || !c.sets("HTTP_PROXY") && !c.sets("http_proxy") && !c.sets("ALL_PROXY") && !c.sets("all_proxy") {
		return nil
	}
	// Clients differ in which spelling they prefer, and fall back to the other.
	// Giving a value to an unused spelling would hide the used one.
	used := c.sets("NO_PROXY") || c.sets("no_proxy")
	for _, name := range []string{"NO_PROXY", "no_proxy"} {
		var before string
		switch {
		case c.sets(name) && !bypasses(c.value(name), literal(host)):
			before = "$(" + name + "),"
		case used:
			continue
		case !c.defines(name) && len(c.EnvFrom) > 0:
			// env outranks envFrom, so carry over what that may hold. The kubelet
			// leaves an undefined reference as text, which matches no host.
			before = inherited(name)
		}
		entries = append(entries, variable{name: name, value: before + literal(host)})
	}
	return entries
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
