package status

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
)

func byNode(pods []*corev1.Pod) map[string][]*corev1.Pod {
	grouped := map[string][]*corev1.Pod{}
	for _, pod := range pods {
		grouped[pod.Spec.NodeName] = append(grouped[pod.Spec.NodeName], pod)
	}
	return grouped
}

// agentsCheck counts the nodes that can run an agent. Where AWS's serves, pods lose nothing yet.
func (s *state) agentsCheck(r *Report) check.Check {
	if err := errors.Join(s.nodes.Err, s.agents.Err); err != nil {
		return unreadable(err)
	}
	ours, theirs := byNode(s.agents.Value), byNode(ready(s.awsAgents.Value))
	var eligible, others int
	for _, n := range s.nodes.Value {
		if slices.Contains([]string{cluster.AutoMode, cluster.Fargate, cluster.Windows}, n.computeType) {
			others++
			continue
		}
		eligible++
		unserved := Node{Name: n.name, Reason: "no agent pod", WiredPods: s.wiredOn[n.name], AWSAgent: len(theirs[n.name]) > 0}
		switch agent := cluster.Serving(ours[n.name]); {
		case agent != nil && cluster.Ready(agent):
			continue
		case agent != nil:
			unserved.Reason = cluster.NotReady(agent, s.probeEvents[agent.Name])
		}
		if unserved.AWSAgent {
			unserved.Reason = "AWS's agent serves instead; " + unserved.Reason
		} else if !n.ready {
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
		return result.With(check.Fix{Text: "Look at the agents of the nodes below:", Command: s.kubectl("get", "pods", "-l", s.install.Agents().Labels, "-o", "wide")})
	case len(r.UnservedNodes) > 0:
		result.Level, result.Cause = check.Warning, NodesUnserved
		result.Summary += "; AWS's agent serves the rest"
	}
	return result
}
