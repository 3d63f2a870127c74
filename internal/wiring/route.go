package wiring

import "cmp"

// Route says how a pod's containers come by their credentials.
type Route string

// The routes.
const (
	// Agent is the node's agent.
	Agent Route = "agent"
	// Relay is the node's agent, through a sidecar that old SDKs can talk to.
	Relay Route = "relay"
	// WebIdentity has each SDK call STS itself.
	WebIdentity Route = "web-identity"
	// RelayToSTS is a sidecar that calls STS in place of an agent.
	RelayToSTS Route = "relay-to-sts"
	// Unreachable means that the role needs an agent and the node has none. The pod is still
	// pointed at one, so that it fails and does not run under its node's role.
	Unreachable Route = "unreachable"
)

func (r Route) relayed() bool { return r == Relay || r == RelayToSTS }

func (p *Pod) route(rule Rule, f *Facts) Route {
	spec := &f.Declaration
	// An SDK's variables cannot say these, and the role must never be served without them.
	restricted := spec.TargetRoleARN != "" || spec.Policy != ""
	switch {
	case rule == RuleIRSA:
		return WebIdentity
	case !p.Agentless() && p.asksForRelay(f.Account):
		return Relay
	case !p.Agentless():
		return Agent
	case rule != RuleDeclared || spec.RoleARN == "" || restricted && p.Windows:
		return Unreachable
	case !p.Windows && (restricted || p.asksForRelay(f.Account)):
		return RelayToSTS
	}
	return WebIdentity
}

// checkRoute warns of a route that is not the one asked for, and leaves a relay that the pod could not run.
func (w *patcher) checkRoute() {
	p, own := w.pod, ParseToggle(w.pod.setting(RelayAnnotation))
	w.checkToggle(own, "the pod's annotation", RelayAnnotation)
	w.checkToggle(w.account.Relay, "the service account's annotation", RelayAnnotation)
	asked := nearest(false, own, w.account.Relay)

	var obstacle string
	switch {
	case !asked && !w.Route.relayed():
	case w.Rule == RuleIRSA:
		obstacle = "the service account uses IRSA, which SDKs have supported since 2019"
	case p.HostNetwork:
		obstacle = "on the host network, every process of the node could reach it"
	case indexOf(p.InitContainers, RelayContainer) >= 0 && !w.hasRelay:
		obstacle = "a container is already named " + RelayContainer
	default:
		obstacle = w.helperObstacle(RelayContainer)
	}
	if obstacle != "" {
		w.warn("the pod gets no relay: " + obstacle)
		w.Route = cmp.Or(map[Route]Route{Relay: Agent, RelayToSTS: Unreachable}[w.Route], w.Route)
	}
	if w.Rule == RuleDeclared {
		if err := w.facts.Declaration.Check(); err != nil {
			w.warn("AWS will refuse the service account's association: " + err.Error())
		}
	}
	if w.Route == Unreachable && w.Rule != RuleNone {
		w.warn("the pod gets no AWS credentials, because no agent runs on Fargate or Windows. " + w.advice())
	}
}

func (w *patcher) advice() string {
	name := w.pod.Namespace + "/" + w.pod.ServiceAccount
	if w.Rule == RuleDeclared {
		return "Its association has a target role or a policy, which only an agent or the relay can apply. Give " + name + " one with only a role"
	}
	return "Create the Association (podcreds.io/v1alpha1) " + name + ", which needs no agent, and then the pod again"
}

func (c *Container) usesWebIdentity() bool { return c.sets(EnvRoleARN) && c.sets(EnvWebIdentityFile) }
