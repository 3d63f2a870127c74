package status

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
)

// state is the cluster as it was read.
type state struct {
	Options
	now     time.Time
	install *cluster.Install

	webhooks, agents, awsAgents cluster.Read[[]*corev1.Pod]
	// probeEvents holds the failed probes of agents, by pod name.
	probeEvents map[string][]*corev1.Event
	nodes       cluster.Read[[]node]
	pods        cluster.Read[[]pod]

	associations cluster.Associations
	accounts     map[association.Account]*corev1.ServiceAccount
	namespaces   map[string]*corev1.Namespace
	// factsErr is why the three above may lack something.
	factsErr error

	// sortPods counts these: the wired pods of each node, and the pods that podcreds changed.
	wiredOn map[string]int
	stamped int
}

// node and pod keep the little that status needs, so that memory does not follow the objects' size.
type node struct {
	name, computeType string
	ready             bool
}

type pod struct {
	view           *wiring.Pod
	workload, node string
}

// read makes all its requests at once.
func read(ctx context.Context, c *cluster.Client, options Options) *state {
	s := &state{
		Options: options, now: time.Now(), probeEvents: map[string][]*corev1.Event{},
		accounts: map[association.Account]*corev1.ServiceAccount{}, namespaces: map[string]*corev1.Namespace{},
	}
	var associationsErr, accountsErr, namespacesErr error
	var reads sync.WaitGroup
	reads.Go(func() { s.pods = cluster.Result(readPods(ctx, c, options.Namespace)) })
	reads.Go(func() { s.nodes = cluster.Result(readNodes(ctx, c)) })
	reads.Go(func() { s.associations, associationsErr = c.Associations(ctx) })
	reads.Go(func() {
		accountsErr = cluster.Each(ctx, c, cluster.Query{Resource: "serviceaccounts", Namespace: options.Namespace}, func(account *corev1.ServiceAccount) {
			s.accounts[association.Account{Namespace: account.Namespace, Name: account.Name}] = account
		})
	})
	reads.Go(func() { namespacesErr = s.readNamespaces(ctx, c) })
	reads.Go(func() { s.awsAgents = cluster.Result(cluster.List[corev1.Pod](ctx, c, cluster.AWSAgents())) })
	s.install = c.Install(ctx)
	reads.Go(func() { s.webhooks = cluster.Result(cluster.List[corev1.Pod](ctx, c, s.install.Webhooks())) })
	reads.Go(func() { s.readAgents(ctx, c) })
	reads.Wait()
	s.factsErr = errors.Join(associationsErr, accountsErr, namespacesErr, s.install.RolesErr)
	return s
}

func readPods(ctx context.Context, c *cluster.Client, namespace string) (pods []pod, err error) {
	var viewErr error
	err = cluster.Each(ctx, c, cluster.Query{Resource: "pods", Namespace: namespace, Fields: []string{cluster.Unfinished}}, func(p *corev1.Pod) {
		view, err := cluster.View(p)
		if err != nil {
			viewErr = err
			return
		}
		pods = append(pods, pod{view: view, workload: cluster.Workload(p), node: p.Spec.NodeName})
	})
	return pods, errors.Join(err, viewErr)
}

func readNodes(ctx context.Context, c *cluster.Client) (nodes []node, err error) {
	err = cluster.Each(ctx, c, cluster.Query{Resource: "nodes"}, func(n *corev1.Node) {
		kept := node{name: n.Name, computeType: cluster.ComputeType(n)}
		for _, condition := range n.Status.Conditions {
			kept.ready = kept.ready || condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		}
		nodes = append(nodes, kept)
	})
	return nodes, err
}

func (s *state) readNamespaces(ctx context.Context, c *cluster.Client) (err error) {
	if s.Namespace != "" {
		s.namespaces[s.Namespace], err = cluster.Get[corev1.Namespace](ctx, c, "namespaces", "", s.Namespace)
		if err == nil && s.namespaces[s.Namespace] == nil {
			err = errors.New("there is no namespace " + s.Namespace)
		}
		return err
	}
	return cluster.Each(ctx, c, cluster.Query{Resource: "namespaces"}, func(namespace *corev1.Namespace) { s.namespaces[namespace.Name] = namespace })
}

func (s *state) readAgents(ctx context.Context, c *cluster.Client) {
	s.agents = cluster.Result(cluster.List[corev1.Pod](ctx, c, s.install.Agents()))
	if len(ready(s.agents.Value)) == len(s.agents.Value) {
		return
	}
	// Without these an agent is just "not Ready".
	events, _ := c.EventsWhere(ctx, s.install.Namespace, "reason=Unhealthy")
	for _, event := range events {
		s.probeEvents[event.InvolvedObject.Name] = append(s.probeEvents[event.InvolvedObject.Name], event)
	}
}
