package status

import (
	"fmt"
	"maps"
	"slices"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
)

// settings looks at every agent, since a rollout that has stalled leaves the old ones serving.
func (s *state) settings() check.Check {
	for _, agent := range s.nodes.Agents {
		reason, cause := cluster.NotReady(agent, s.probeEvents[agent.Name])
		if !cluster.Ready(agent) && cause.WrongSetting() {
			return check.WrongSettings(cause, "agent "+agent.Name+" has wrong settings", reason)
		}
	}
	if wrong := s.Install.WrongCluster(); wrong != nil {
		return check.WrongSettings(wrong.Cause, wrong.Describe())
	}
	return check.New(check.OK, "", "nothing reports a wrong cluster name or region")
}

// agentsCheck counts the nodes that can run an agent. Where AWS's serves, pods lose nothing yet.
func (s *state) agentsCheck(r *Report) check.Check {
	if s.nodes.Err != nil {
		return unreadable(s.nodes.Err)
	}
	var eligible, others int
	for _, name := range slices.Sorted(maps.Keys(s.nodes.ByName)) {
		n := s.nodes.ByName[name]
		if slices.Contains([]string{cluster.AutoMode, cluster.Fargate, cluster.Windows}, n.ComputeType) {
			others++
			continue
		}
		eligible++
		unserved := Node{Name: name, Reason: "no agent pod", WiredPods: s.wiredOn[name], AWSAgent: n.AWSAgent}
		switch agent := cluster.Serving(n.Agents); {
		case agent != nil && cluster.Ready(agent):
			continue
		case agent != nil:
			unserved.Reason, _ = cluster.NotReady(agent, s.probeEvents[agent.Name])
		}
		if unserved.AWSAgent {
			unserved.Reason = "AWS's agent serves instead; " + unserved.Reason
		} else if !n.Ready {
			unserved.Reason = "the node is not Ready; " + unserved.Reason
		}
		r.UnservedNodes = append(r.UnservedNodes, unserved)
	}

	result := check.New(check.OK, "", fmt.Sprintf("serving on %d of %s", eligible-len(r.UnservedNodes), check.Count(eligible, "node")))
	if others > 0 {
		result.Details = []string{"Not counted: " + check.Count(others, "Auto Mode, Fargate or Windows node") + "."}
	}
	switch {
	case slices.ContainsFunc(r.UnservedNodes, func(n Node) bool { return !n.AWSAgent }):
		result.Level, result.Cause = check.Problem, NodesUnserved
		return result.With(check.Fix{Text: "Look at the agents of the nodes below:", Command: s.kubectl("get", "pods", "-l", s.Install.Agents().Labels, "-o", "wide")})
	case len(r.UnservedNodes) > 0:
		result.Level, result.Cause = check.Warning, NodesUnserved
		result.Summary += "; AWS's agent serves the rest"
	}
	return result
}
