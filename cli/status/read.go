package status

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/report"
)

// state is the cluster as it was read.
type state struct {
	Options
	*inventory.Inventory

	nodes    inventory.Nodes
	webhooks cluster.Read[[]*corev1.Pod]
	// probeEvents holds the failed probes of agents, by pod name.
	probeEvents map[string][]*corev1.Event
	// agentEvents holds what the agents have said about pods, oldest first.
	agentEvents cluster.Read[[]*corev1.Event]

	// sortPods counts these: the wired pods of each node, and the pods that podcreds changed.
	wiredOn map[string]int
	stamped int
}

// read makes all its requests at once.
func read(ctx context.Context, c *cluster.Client, options Options) *state {
	s := &state{Options: options, probeEvents: map[string][]*corev1.Event{}}
	var reads sync.WaitGroup
	defer reads.Wait()
	reads.Go(func() {
		s.agentEvents = cluster.Result(c.EventsWhere(ctx, options.Namespace, "source="+report.AgentComponent))
	})
	s.Inventory = inventory.Read(ctx, c, options.Namespace, func(install *cluster.Install) {
		reads.Go(func() { s.webhooks = cluster.Result(cluster.List[corev1.Pod](ctx, c, install.Webhooks())) })
		if s.nodes = inventory.ReadNodes(ctx, c, install); len(ready(s.nodes.Agents)) == len(s.nodes.Agents) {
			return
		}
		// Without these an agent is just "not Ready".
		events, _ := c.EventsWhere(ctx, install.Namespace, "reason=Unhealthy")
		for _, event := range events {
			s.probeEvents[event.InvolvedObject.Name] = append(s.probeEvents[event.InvolvedObject.Name], event)
		}
	})
	return s
}
