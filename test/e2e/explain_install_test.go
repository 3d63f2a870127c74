//go:build e2e

package e2e

import (
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/test/awsemu"
)

func (c *cluster) explainNodeRole() {
	c.AWS.PutRole(awsemu.Role{ARN: awsemu.NodeRole})
	defer c.AWS.PutRole(awsemu.Role{ARN: awsemu.NodeRole, Allow: []string{awsemu.AssumeRoleForPodIdentity}})
	pod := c.createWired(c.asker("denied"))
	c.askedFor(pod, c.awaitExplained(explainArgs(pod), "NodeRoleDenied", 1, "aws iam put-role-policy --role-name node ", awsemu.AssumeRoleForPodIdentity))
}

// explainAgents takes node-2's agent away, and brings it back to a port that another program holds.
func (c *cluster) explainAgents() {
	const label = "eks.amazonaws.com/compute-type"
	node := c.Nodes()[1]
	pod := c.asker("stranded")
	pod.Spec.NodeName, pod.Spec.Containers[0].Command = node.Name, nil
	pod = c.createWired(pod)

	c.kubectl("label", "node", node.Name, label+"=hybrid")
	c.await("the agent to go", func() error {
		if slices.ContainsFunc(c.pods(system, agents), func(agent corev1.Pod) bool { return agent.Spec.NodeName == node.Name }) {
			return errors.New("its pod is still there")
		}
		return nil
	})
	c.awaitExplained(explainArgs(pod), explain.NoAgent, 1, "no agent runs on node "+node.Name, "agent.hybrid.enabled")
	c.awaitStatus("agents", status.NodesUnserved, "no agent pod")

	holder, err := node.Listen(c.t.Context(), ":80")
	c.check(err)
	defer holder.Close()
	c.kubectl("label", "node", node.Name, label+"-")
	c.awaitExplained(explainArgs(pod), explain.AgentStandby, 1, "another process holds", "agent.port")
	c.awaitExplained(explainArgs(pod, "--as", "auditor"), explain.AgentStandby, 1, "another process holds")
	c.awaitStatus("agents", status.NodesUnserved, "standing by")
}

func (c *cluster) explainWebhookDown() {
	c.kubectl("-n", system, "scale", "deployment", "podcreds-webhook", "--replicas=0")
	c.awaitPods(system, webhooks, 0, running)
	pod := c.create(c.asker("missed"))
	c.awaitExplained(explainArgs(pod), explain.WebhookMissed, 1, "admitted while the webhook was down", "No webhook replica is Ready now")
	c.awaitStatus("webhook", status.WebhookDown, "New pods are admitted unwired")
	c.awaitStatus("unwired", status.UnwiredPods, "pod/missed")
}
