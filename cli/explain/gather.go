package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

// gatherer reads evidence. What pods share is read once, when first needed.
type gatherer struct {
	client  *cluster.Client
	options Options

	install      func() *cluster.Install
	namespace    func() (*corev1.Namespace, error)
	associations func() (cluster.Associations, error)
	patterns     func() (*association.Patterns, error)
	webhooks     func() ([]*corev1.Pod, error)
	policies     func() (policies, error)
	issuer       func() string

	mu       sync.Mutex
	accounts map[association.Account]func() *accountEvidence
}

func newGatherer(ctx context.Context, c *cluster.Client, namespace string, options Options) *gatherer {
	g := &gatherer{client: c, options: options, accounts: map[association.Account]func() *accountEvidence{}}
	g.install = sync.OnceValue(func() *cluster.Install { return c.Install(ctx) })
	g.namespace = sync.OnceValues(func() (*corev1.Namespace, error) {
		return cluster.Get[corev1.Namespace](ctx, c, "namespaces", "", namespace)
	})
	g.associations = sync.OnceValues(func() (cluster.Associations, error) { return c.Associations(ctx) })
	g.patterns = sync.OnceValues(func() (*association.Patterns, error) { return c.Patterns(ctx) })
	g.webhooks = sync.OnceValues(func() ([]*corev1.Pod, error) { return cluster.List[corev1.Pod](ctx, c, g.install().Webhooks()) })
	g.policies = sync.OnceValues(func() (policies, error) { return readPolicies(ctx, c, namespace) })
	g.issuer = sync.OnceValue(func() string { return c.Issuer(ctx) })
	return g
}

func (g *gatherer) gather(ctx context.Context, pod *corev1.Pod, now time.Time) (*evidence, error) {
	view, err := cluster.View(pod)
	if err != nil {
		return nil, err
	}
	e := &evidence{Options: g.options, now: now, pod: pod, view: view, install: g.install()}
	if e.inspect(); len(e.containers) == 0 {
		return nil, fmt.Errorf("%s has no container %q", cmp.Or(pod.Name, "the template"), e.Container)
	}
	e.accountEvidence = g.account(ctx, association.Account{Namespace: pod.Namespace, Name: view.ServiceAccount}, now)
	e.namespace, err = g.namespace()
	for _, err := range slices.Concat(e.errs, []error{err, e.install.Leader.Err, e.install.RolesErr}) {
		e.note(err)
	}
	g.cover(e)
	e.facts = e.install.Facts(e.name, e.account, e.namespace, e.set)
	if pod.UID == "" {
		return e, nil
	}

	e.events, err = g.client.Events(ctx, pod)
	e.note(err)
	if pod.Spec.NodeName != "" {
		e.node, err = cluster.Get[corev1.Node](ctx, g.client, "nodes", "", pod.Spec.NodeName)
		e.note(err)
		if e.wired() && !cluster.Finished(pod) {
			g.askAgent(ctx, e)
		}
	}
	e.recall()

	switch {
	case !e.wired():
		webhooks, err := g.webhooks()
		e.webhookIsOut = e.note(err) && e.install.Config.Value != nil && e.install.Config.Value.InCluster() && !slices.ContainsFunc(webhooks, cluster.Ready)
	case e.last == nil:
		e.policies, err = g.policies()
		e.note(err)
	case e.last.Cause == report.TrustRefused || e.last.Cause == report.TokenRejected:
		e.issuer = g.issuer()
	}
	return e, nil
}

// cover gives a pod with no Association that of its pattern. Pods of one account may differ in that.
func (g *gatherer) cover(e *evidence) {
	if e.set.DeclaredKnown && !e.set.Declared.Exists() {
		patterns, err := g.patterns()
		e.accountEvidence = new(*e.accountEvidence)
		e.set.DeclaredKnown = e.note(err)
		e.set.Cover(patterns, e.name, e.view.HostNetwork)
	}
}

func (g *gatherer) account(ctx context.Context, name association.Account, now time.Time) *accountEvidence {
	g.mu.Lock()
	read := g.accounts[name]
	if read == nil {
		read = sync.OnceValue(func() *accountEvidence { return g.readAccount(ctx, name, now) })
		g.accounts[name] = read
	}
	g.mu.Unlock()
	return read()
}

func (g *gatherer) readAccount(ctx context.Context, name association.Account, now time.Time) *accountEvidence {
	a := &accountEvidence{name: name}
	var accountErr, mirroredErr, declaredErr, othersErr error
	var reads sync.WaitGroup
	reads.Go(func() {
		a.account, accountErr = cluster.Get[corev1.ServiceAccount](ctx, g.client, "serviceaccounts", name.Namespace, name.Name)
	})
	reads.Go(func() {
		a.mirrored, mirroredErr = cluster.GetNarrow[association.MirroredObject](ctx, g.client, association.MirroredResource(), association.MirroredKey(name))
	})
	a.declared, declaredErr = cluster.GetNarrow[association.DeclaredObject](ctx, g.client, association.DeclaredResource(), kube.Key(name))
	reads.Wait()

	a.accountMissing = a.account == nil && accountErr == nil
	a.set = association.NewSet(a.mirrored, a.declared, now)
	a.set.MirroredKnown, a.set.DeclaredKnown = mirroredErr == nil, declaredErr == nil
	if mirroredErr == nil && !a.set.Mirrored.Exists() && !a.set.Declared.Exists() {
		a.others, othersErr = g.associations()
	}
	a.errs = []error{accountErr, mirroredErr, declaredErr, othersErr}
	return a
}

func (g *gatherer) askAgent(ctx context.Context, e *evidence) {
	onNode := func(q cluster.Query) (*corev1.Pod, error) {
		q.Fields = append(q.Fields, "spec.nodeName="+e.pod.Spec.NodeName)
		pods, err := cluster.List[corev1.Pod](ctx, g.client, q)
		return cluster.Serving(pods), err
	}
	e.agent, e.noLiveView = onNode(e.install.Agents())
	if e.agentsKnown = e.note(e.noLiveView); !e.agentsKnown {
		return
	}
	if e.agent != nil && e.agent.Status.Phase == corev1.PodRunning {
		e.live, e.noLiveView = g.client.Ask(ctx, e.agent, e.pod.UID)
		e.note(e.noLiveView)
	}
	if e.live != nil && e.live.NotReady == "" {
		return
	}
	var err error
	e.awsAgent, err = onNode(cluster.AWSAgents())
	e.note(err)
	if e.agent != nil && e.live == nil {
		e.agentEvents, err = g.client.Events(ctx, e.agent)
		e.note(err)
	}
}
