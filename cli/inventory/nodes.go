package inventory

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/cluster"
)

// Node is a node with its agents' pods.
type Node struct {
	Name, ComputeType string
	Ready             bool
	// Agents are podcreds' own, of which an upgrade leaves two for a while.
	Agents []*corev1.Pod
	// AWSAgent is set if AWS's agent is Ready there.
	AWSAgent bool
}

// Served reports whether any agent answers wired pods there: podcreds', AWS's or Auto Mode's.
func (n *Node) Served() bool {
	return n.AWSAgent || n.ComputeType == cluster.AutoMode || slices.ContainsFunc(n.Agents, cluster.Ready)
}

// Nodes is the cluster's nodes by name, and all of podcreds' agents.
type Nodes struct {
	ByName map[string]*Node
	Agents []*corev1.Pod
	Err    error
}

// ReadNodes makes its requests at once.
func ReadNodes(ctx context.Context, c *cluster.Client, install *cluster.Install) Nodes {
	var ours, theirs cluster.Read[[]*corev1.Pod]
	var reads sync.WaitGroup
	reads.Go(func() { ours = cluster.Result(cluster.List[corev1.Pod](ctx, c, install.Agents())) })
	reads.Go(func() { theirs = cluster.Result(cluster.List[corev1.Pod](ctx, c, cluster.AWSAgents())) })
	nodes := map[string]*Node{}
	err := cluster.Each(ctx, c, cluster.Query{Resource: "nodes"}, func(n *corev1.Node) {
		nodes[n.Name] = &Node{Name: n.Name, ComputeType: cluster.ComputeType(n), Ready: slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})}
	})
	reads.Wait()
	for _, agent := range ours.Value {
		if node := nodes[agent.Spec.NodeName]; node != nil {
			node.Agents = append(node.Agents, agent)
		}
	}
	for _, agent := range theirs.Value {
		if node := nodes[agent.Spec.NodeName]; node != nil && cluster.Ready(agent) {
			node.AWSAgent = true
		}
	}
	return Nodes{ByName: nodes, Agents: ours.Value, Err: errors.Join(err, ours.Err, theirs.Err)}
}
