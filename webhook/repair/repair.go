// Package repair deals with pods that admission missed: it names them, evicts
// the few that are sure to gain by it, and opens nodes whose agent is Ready.
// Only the leader runs it.
package repair

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"k8s.io/client-go/kubernetes"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/wiring"
)

const (
	passInterval = time.Second
	// passTimeout keeps a slow API server from delaying the next look at the pods.
	passTimeout = 30 * time.Second
	// surveyRate is how many pods are judged per pass, on average, that are neither failing nor known to be missed.
	surveyRate = 1000
)

// Facts answers from memory.
type Facts interface {
	Cached(account association.Account) (wiring.Facts, kube.Presence)
}

// Config describes a Repairer.
type Config struct {
	Client    *kube.Client
	Clientset kubernetes.Interface
	// Namespace holds podcreds' own pods and the ledger.
	Namespace string
	Settings  *wiring.Settings
	Facts     Facts
	// Evict allows evictions, of late-bound pods and of those of Accounts.
	Evict    bool
	Accounts []association.Account
	Metrics  prometheus.Registerer
	Log      *slog.Logger
}

// Repairer outlives terms of leadership.
type Repairer struct {
	config  Config
	unwired atomic.Int64
	results *prometheus.CounterVec
}

// New registers repair's metrics.
func New(config Config) *Repairer {
	r := &Repairer{config: config, results: prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_repairs_total",
		Help: "Tries to evict an unwired pod: evicted, blocked by a disruption budget or an unreachable webhook, or failed.",
	}, []string{"result"})}
	for _, result := range []string{resultEvicted, resultBlocked, resultFailed} {
		r.results.WithLabelValues(result)
	}
	config.Metrics.MustRegister(r.results, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "podcreds_unwired_pods",
		Help: "Pods that have an association but are not wired to the agent. 0 on all replicas but the leader.",
	}, func() float64 { return float64(r.Unwired()) }))
	return r
}

// Unwired returns how many pods have an association that they cannot use.
func (r *Repairer) Unwired() int { return int(r.unwired.Load()) }

// term is the state of one term of leadership. One goroutine owns it.
type term struct {
	*Repairer
	pods   *kube.Cache[pod]
	nodes  *kube.Cache[int]
	ledger *ledger
	// progress has an entry for each pod that was missed, by UID.
	progress  map[string]progress
	evictions *rate.Limiter
	complain  rate.Sometimes
	// surveyIn counts the passes until the next one that judges every pod.
	surveyIn int
}

type progress struct {
	announced bool
	retryAt   time.Time
}

// missed is an unwired pod that has an association.
type missed struct {
	pod
	key       kube.Key
	rule      wiring.Rule
	evictable bool
}

func podResource() kube.Resource { return kube.Resource{Version: "v1", Plural: "pods"} }

// Run repairs until ctx ends.
func (r *Repairer) Run(ctx context.Context) {
	t := &term{
		Repairer: r,
		pods: kube.NewCache(kube.CacheConfig[podObject, pod]{
			Client: r.config.Client, Log: r.config.Log, Keep: r.reduce,
			Query: kube.Query{Resource: podResource(), FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"},
		}),
		nodes:     newTaintedNodes(r.config),
		ledger:    &ledger{leases: r.config.Clientset.CoordinationV1().Leases(r.config.Namespace)},
		evictions: rate.NewLimiter(evictionsPerSecond, evictionBurst),
		complain:  rate.Sometimes{Interval: time.Minute},
	}
	defer r.unwired.Store(0)
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { t.pods.Run(ctx) })
	running.Go(func() { t.nodes.Run(ctx) })
	for pause.For(ctx, passInterval, nil) {
		t.pass(ctx)
	}
}

// pass looks at the kept pods again and again, because associations and labels change with no event on the pod.
func (t *term) pass(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	var found []missed
	var workloads, webhooks, readyWebhooks int
	served := map[string]bool{}
	for key, p := range t.pods.All {
		switch p.component {
		case agent:
			if p.ready {
				served[p.node.Value()] = true
			}
		case webhook:
			webhooks++
			if p.ready {
				readyWebhooks++
			}
		case workload:
			workloads++
			if _, known := t.progress[p.uid]; !known && p.failing == (owner{}) && t.surveyIn > 0 {
				continue
			}
			if m, ok := t.judge(key, p); ok {
				found = append(found, m)
			}
		}
	}
	if t.surveyIn--; t.surveyIn < 0 {
		t.surveyIn = workloads / surveyRate
	}
	t.unwired.Store(int64(len(found)))
	current := make(map[string]progress, len(found))
	for _, m := range found {
		current[m.uid] = t.progress[m.uid]
	}
	t.progress = current

	// With the watch down, an agent that looks Ready may not be.
	if t.pods.Stale() == 0 {
		t.untaint(ctx, served)
	}
	t.announce(ctx, found)
	// An owner gets one repair, which is wasted while the Service has no endpoint to admit the replacement.
	if webhooks == 0 || readyWebhooks > 0 {
		t.evictSome(ctx, found)
	}
}

func (t *term) judge(key kube.Key, p pod) (missed, bool) {
	account := p.account.Value()
	facts, presence := t.config.Facts.Cached(account)
	if !facts.EKS && !facts.Declared || presence == kube.Unknown {
		return missed{}, false
	}
	decision := t.config.Settings.Decide(p.view(), facts)
	allowed := t.config.Evict && (decision.LateBound || slices.Contains(t.config.Accounts, account))
	return missed{pod: p, key: key, rule: decision.Rule, evictable: allowed && p.failing != owner{}}, decision.Rule.Wires()
}

// warn drops the errors of a term that is ending, and repeats at most once a minute.
func (t *term) warn(ctx context.Context, step string, key kube.Key, err error) {
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.complain.Do(func() {
			t.config.Log.WarnContext(ctx, "a repair step failed", "step", step, "object", key.String(), "error", err)
		})
	}
}
