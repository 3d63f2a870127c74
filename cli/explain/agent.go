package explain

import (
	"cmp"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/report"
)

// agentLink says whether an agent serves the pod's node.
func (e *evidence) agentLink() (check.Check, bool) {
	node := e.pod.Spec.NodeName
	switch {
	case node == "":
		return e.notStarted("the pod is on no node yet"), false
	case e.node != nil && cluster.ComputeType(e.node) == cluster.AutoMode:
		return check.New(check.Unknown, OtherAgent, "node "+node+" is in Auto Mode, whose own agent podcreds cannot ask"), false
	case !e.agentsKnown:
		return check.New(check.Note, "", "not known: "+e.noLiveView.Error()), true
	case e.agent == nil && e.awsAgent != nil && cluster.Ready(e.awsAgent):
		return check.New(check.Unknown, OtherAgent, "AWS's agent serves node "+node+", and podcreds cannot ask it").With(check.Fix{
			Text: "Read its log:", Command: e.Command.Kubectl("-n", e.awsAgent.Namespace, "logs", e.awsAgent.Name),
		}), false
	case e.agent == nil:
		return e.noAgent(), false
	}

	name := "agent " + e.agent.Name + " on node " + node
	var reason string
	var cause report.Cause
	switch {
	case e.live == nil && !cluster.Ready(e.agent):
		reason, cause = cluster.NotReady(e.agent, e.agentEvents)
	case e.live == nil:
	case e.live.Settings != nil:
		reason, cause = e.live.NotReady, e.live.Settings.Cause
	case e.live.Standby:
		reason, cause = e.live.NotReady, report.Standby
	default:
		reason = e.live.NotReady
	}
	switch {
	case cause == report.Standby:
		return e.standby(name, reason), false
	case cause.WrongSetting():
		return check.WrongSettings(cause, name+" has wrong settings", reason), false
	case reason != "":
		return check.New(check.Problem, AgentNotReady, name+" does not serve", reason).With(
			check.Fix{Text: "See its state:", Command: e.Command.Kubectl("-n", e.agent.Namespace, "describe", "pod", e.agent.Name)},
			check.Fix{Text: "Read its log:", Command: e.agentLog()}), false
	case e.live == nil:
		return check.New(check.OK, "", name+" is Ready, at version "+cmp.Or(cluster.Version(e.agent), "unknown")), true
	}
	return check.New(check.OK, "", name+" serves, at version "+e.live.Version), true
}

func (e *evidence) agentLog() check.Command {
	return e.Command.Kubectl("-n", e.agent.Namespace, "logs", e.agent.Name)
}

func (e *evidence) notStarted(summary string) check.Check {
	return check.New(check.Unknown, NotStarted, summary).
		With(check.Fix{Text: "Credentials are not what holds it up. See what does:", Command: e.kubectl("describe", "pod", e.pod.Name)})
}

func (e *evidence) noAgent() check.Check {
	result := check.New(check.Problem, NoAgent, "no agent runs on node "+e.pod.Spec.NodeName)
	switch {
	case e.install.Absent():
		return result.With(check.Fix{Text: "Install podcreds."})
	case e.node != nil && cluster.ComputeType(e.node) == "hybrid":
		return result.With(check.Fix{Text: "It is a hybrid node: set the chart's agent.hybrid.enabled=true."})
	}
	return result.With(check.Fix{
		Text:    "Compare the DaemonSet's node selector and tolerations (the chart's agent.nodeSelector and agent.tolerations) with the node, and read its Events:",
		Command: e.Command.Kubectl("-n", e.install.Namespace, "describe", "daemonset", "podcreds-agent"),
	})
}

func (e *evidence) standby(name, reason string) check.Check {
	result := check.New(check.Problem, AgentStandby, name+" is on standby, so another program answers the pod", reason)
	if e.awsAgent == nil {
		return result.With(check.Fix{Text: "Stop the program that holds the port, or move the agent with the chart's agent.port and recreate the pods."})
	}
	clusterName, _ := e.clusterName()
	return result.With(check.Fix{
		Text:    "AWS's agent holds the port. Once you remove it, from every node, the podcreds agents take over:",
		Command: check.Shell("aws", "eks", "delete-addon", "--cluster-name", cmp.Or(clusterName, "CLUSTER_NAME"), "--addon-name", "eks-pod-identity-agent"),
	})
}
