package wiring

import (
	"fmt"
	"slices"
)

// Status says how one container gets AWS credentials.
type Status struct {
	Container string `json:"container"`
	Init      bool   `json:"init,omitempty"`
	// Skipped means that the skip-containers annotation names the container.
	Skipped bool `json:"skipped,omitempty"`
	// Wired means that the container can ask the agent. If not, Problem says why.
	Wired   bool   `json:"wired"`
	Problem string `json:"problem,omitempty"`
	// Relayed means that it asks through the pod's relay.
	Relayed bool `json:"relayed,omitempty"`
	// URI is the credential endpoint that the container is given.
	URI string `json:"uri,omitempty"`
	// WebIdentity means that both IRSA variables are set. IRSARole is their
	// role, unless it comes from valueFrom.
	WebIdentity bool   `json:"webIdentity,omitempty"`
	IRSARole    string `json:"irsaRole,omitempty"`
	// ShadowedBy names the variables that most SDKs prefer to the agent.
	ShadowedBy []string `json:"shadowedBy,omitempty"`
	// Proxied means that an HTTP proxy is set and NO_PROXY lacks the agent.
	Proxied bool `json:"proxied,omitempty"`
	// HasEnvFrom means that there may be variables which the pod does not show.
	HasEnvFrom bool `json:"hasEnvFrom,omitempty"`
}

// Inspect returns the status of every container, init containers first.
func (s *Settings) Inspect(p *Pod) []Status {
	skipped, tokens, relay := s.skippedContainers(p), p.volumeIndex(), p.hasRelay()
	statuses := make([]Status, 0, len(p.InitContainers)+len(p.Containers))
	for i, c := range slices.Concat(p.InitContainers, p.Containers) {
		status := Status{
			Container:   c.Name,
			Init:        i < len(p.InitContainers),
			Skipped:     skipped[c.Name],
			Problem:     s.problem(&c, tokens),
			URI:         c.value(EnvFullURI),
			WebIdentity: c.usesWebIdentity(),
			HasEnvFrom:  len(c.EnvFrom) > 0,
		}
		if status.Relayed = relay && c.usesRelay(); status.Relayed {
			status.Problem = ""
		}
		status.Wired = status.Problem == ""
		status.Proxied = len(proxyBypass(&c, hostOf(status.URI))) > 0
		for _, name := range []string{envAccessKeyID, envProfile, envRelativeURI} {
			if c.sets(name) {
				status.ShadowedBy = append(status.ShadowedBy, name)
			}
		}
		if status.WebIdentity {
			status.IRSARole = c.value(EnvRoleARN)
			status.ShadowedBy = append(status.ShadowedBy, EnvRoleARN, EnvWebIdentityFile)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// Unable names the containers that cannot ask the agent, although their user
// has not opted them out. Where no agent runs, it names those with neither web identity nor a relay.
//
// A pod whose manifest wires one of its containers, as aws-node's does, has
// none: its author chose which of them need credentials.
func (s *Settings) Unable(p *Pod) []string {
	return s.unable(p, func(*Container) bool { return true })
}

// Unwired names those of [Settings.Unable] that admission would wire, were the
// pod created again.
func (s *Settings) Unwired(p *Pod) []string {
	if len(p.InitContainers)+len(p.Containers) > maxWiredContainers {
		return nil
	}
	var tokens *tokenSupply
	return s.unable(p, func(c *Container) bool {
		if p.Agentless() {
			return !c.defines(EnvRoleARN) && !c.defines(EnvWebIdentityFile) && !c.without(p.managedRun(c)).namesEndpoint()
		}
		own := c.ownTokenFile(EnvTokenFile)
		if own == "" {
			return true
		}
		if tokens == nil {
			tokens = new(s.agentTokens(p))
		}
		file, _ := tokens.supply(c, EnvTokenFile, nil)
		return file == own
	})
}

func (s *Settings) unable(p *Pod, counts func(*Container) bool) (names []string) {
	if p.Skipped() {
		return nil
	}
	skipped, tokens := s.skippedContainers(p), p.volumeIndex()
	reviewed := p.Labels[PodIdentityLabel] != "" || p.Annotations[WiredAnnotation] != ""
	for i, c := range slices.Concat(p.InitContainers, p.Containers) {
		switch {
		case skipped[c.Name] || s.hasOwnEndpoint(&c) || c.Name == RelayContainer:
		case p.Agentless() && c.usesWebIdentity():
		case p.Agentless() || s.problem(&c, tokens) != "":
			if counts(&c) {
				names = append(names, c.Name)
			}
		case !reviewed && i >= len(p.InitContainers):
			return nil
		}
	}
	return names
}

func (s *Settings) skippedContainers(p *Pod) map[string]bool {
	return parseNames(s.annotation(p, skipSuffix))
}

// problem says why a container cannot ask the agent, or "".
func (s *Settings) problem(c *Container, tokens volumeIndex) string {
	for _, name := range []string{EnvFullURI, EnvTokenFile} {
		if !c.sets(name) {
			return name + " is not set"
		}
	}
	file := c.ownTokenFile(EnvTokenFile)
	if file == "" {
		return ""
	}
	token, ok := tokens.at(c, file)
	if !ok {
		return fmt.Sprintf("no service account token is mounted at %.200q", file)
	}
	if audiences := s.agentAudiences(); !slices.Contains(audiences[:], token.Audience) {
		return fmt.Sprintf("the token at %.200q has the audience %.100q, not %q", file, token.Audience, s.AgentToken.Audience)
	}
	return ""
}
