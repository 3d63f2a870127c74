package agent

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/pods"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/settings"
)

// listUpTo is the most associations of a kind that an agent lists. With more, it
// reads those of its own pods, so 5,000 nodes that restart do not list 5,000 each.
const listUpTo = 100

const sweepEvery = 15 * time.Second

type podChecker interface {
	Check(ctx context.Context, pod token.Pod) *fault.Error
	Recheck(pod token.Pod) *fault.Error
}

// cluster is the agent's view of Kubernetes.
type cluster struct {
	// client and reader are nil when no cluster is configured.
	client       *kube.Client
	reader       token.Reader
	pods         podChecker
	associations broker.Associations
	watches      []kube.Watch
	tasks        []task
	// broker hears from the watches. It is set before the tasks start.
	broker *broker.Broker
}

func connect(c *config, aws *exchange.Client, now func() time.Time, log *slog.Logger) (*cluster, error) {
	if c.rest == nil {
		log.Warn("running without Kubernetes: AWS checks every token, and pods are not checked", "reason", kube.ErrNoCluster)
		return &cluster{pods: noCluster{}, associations: noCluster{}}, nil
	}
	client, err := kube.NewClient(c.rest)
	if err != nil {
		return nil, err
	}
	k := &cluster{client: client, reader: client}
	podClient, err := kube.NewClient(kube.OrAsNode(c.rest, c.node))
	if err != nil {
		return nil, err
	}
	checker := pods.New(pods.Config{
		Client: podClient, Node: c.node, Log: log,
		OnGone: func(pod token.Pod, reason *fault.Error) { k.broker.Drop(pod, reason) },
	})
	watcher := association.NewWatcher(association.WatcherConfig{
		Client: client, Log: log, ListUpTo: listUpTo,
		OnChange:   func(account association.Account) { k.broker.Changed(account) },
		OnPatterns: func() { k.broker.Sweep(checker.Recheck) },
	})
	k.pods, k.associations = checker, &associations{Watcher: watcher, pods: checker, client: client, namespace: settings.Env("POD_NAMESPACE"), now: now}
	k.watches = []kube.Watch{checker.Watch(), watcher.Mirrored(), watcher.Declared(), watcher.Cluster()}
	k.tasks = []task{checker.Run, watcher.Run}
	if c.policy.OnEKS {
		k.tasks = append(k.tasks, func(ctx context.Context) { aws.Warm(ctx, checker.Starting, checker.Started()) })
	}
	return k, nil
}

// issuer is empty if it cannot be read.
func (k *cluster) issuer(ctx context.Context) string {
	if k.reader == nil {
		return ""
	}
	issuer, _ := token.ReadIssuer(ctx, k.reader)
	return issuer
}

// sweep runs regularly, and after each watch's first listing, which is when
// saved credentials can first be checked against the cluster.
func (k *cluster) sweep(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	for _, watch := range k.watches {
		group.Go(func() {
			select {
			case <-watch.Synced():
				k.broker.Sweep(k.pods.Recheck)
			case <-ctx.Done():
			}
		})
	}
	ticker := time.NewTicker(sweepEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			k.broker.Sweep(k.pods.Recheck)
		case <-ctx.Done():
			return
		}
	}
}

// noCluster knows nothing about any pod or association.
type noCluster struct{}

func (noCluster) Check(context.Context, token.Pod) *fault.Error   { return nil }
func (noCluster) Recheck(token.Pod) *fault.Error                  { return nil }
func (noCluster) Get(token.Pod) association.Set                   { return association.Set{} }
func (noCluster) Fill(context.Context, association.Account) error { return kube.ErrNoCluster }
func (noCluster) Track(association.Account)                       {}
func (noCluster) Untrack(association.Account)                     {}
func (noCluster) MirrorCurrent(context.Context) bool              { return false }
