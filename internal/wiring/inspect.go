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
	skipped, tokens := s.skippedContainers(p), p.tokenIndex()
	statuses := make([]Status, 0, len(p.InitContainers)+len(p.Containers))
	for i, c := range slices.Concat(p.InitContainers, p.Containers) {
		status := Status{
			Container:   c.Name,
			Init:        i < len(p.InitContainers),
			Skipped:     skipped[c.Name],
			Problem:     s.problem(&c, tokens),
			URI:         c.value(EnvFullURI),
			WebIdentity: c.sets(EnvRoleARN) && c.sets(EnvWebIdentityFile),
			HasEnvFrom:  c.HasEnvFrom,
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

// Unwired names the containers that cannot ask the agent, although admission
// would have wired them. Those that their user opted out do not count.
func (s *Settings) Unwired(p *Pod) []string {
	if p.Skipped() {
		return nil
	}
	skipped, tokens := s.skippedContainers(p), p.tokenIndex()
	var names []string
	for _, c := range slices.Concat(p.InitContainers, p.Containers) {
		if !skipped[c.Name] && !s.hasOwnEndpoint(&c) && s.problem(&c, tokens) != "" {
			names = append(names, c.Name)
		}
	}
	return names
}

func (s *Settings) skippedContainers(p *Pod) map[string]bool {
	if len(p.Annotations) == 0 {
		return nil
	}
	return parseNames(p.Annotations[s.AnnotationPrefix+skipSuffix])
}

// problem says why a container cannot ask the agent, or "".
func (s *Settings) problem(c *Container, tokens tokenIndex) string {
	for _, name := range []string{EnvFullURI, EnvTokenFile} {
		if !c.sets(name) {
			return name + " is not set"
		}
	}
	file, _ := c.Lookup(EnvTokenFile)
	if file.Opaque {
		return ""
	}
	token, ok := tokens.at(c, file.Value)
	if !ok {
		return fmt.Sprintf("no service account token is mounted at %.200q", file.Value)
	}
	if !s.suitsAgent(token) {
		return fmt.Sprintf("the token at %.200q has the audience %.100q, not %q", file.Value, token.Audience, s.AgentToken.Audience)
	}
	return ""
}

// suitsAgent also accepts the managed webhook's audience, which ours may differ from.
func (s *Settings) suitsAgent(token ProjectedToken) bool {
	return token.Audience == s.AgentToken.Audience || token.Audience == Defaults().AgentToken.Audience
}
