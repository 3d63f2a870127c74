// Package repair deals with pods that admission missed: it names them all, and evicts
// those that gain by it. Only the leader runs it, and it does no work while nothing changes.
package repair

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/facts"
	"podcreds.io/podcreds/webhook/lease"
	"podcreds.io/podcreds/webhook/names"
	"podcreds.io/podcreds/webhook/watches"
)

const (
	// passEvery lets one pass serve a burst of changes.
	passEvery = 200 * time.Millisecond
	// passTimeout keeps a slow API server from delaying the next look at the pods.
	passTimeout = 30 * time.Second
)

// Config describes a Repairer.
type Config struct {
	Client   *kube.Client
	Ledger   lease.Store
	Settings *wiring.Settings
	Eviction *eviction.Policy
	Facts    *facts.Store
	// Confirms reports whether EKS has listed an account's association since a time.
	Confirms func(account association.Account, since time.Time) bool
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
		Help: "Tries to evict a missed pod: evicted, blocked by a disruption budget, a Job's last try or an unreachable webhook, or failed.",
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
	watches *watches.Watches
	ledger  ledger
	missed  map[kube.Key]*missed
	// followed holds the UIDs of the owners whose other pods decide what happens next.
	followed map[string]bool
	// dueAt is when a pass is needed even if nothing changes, or zero.
	dueAt             time.Time
	evictions, events *rate.Limiter
	complain          rate.Sometimes
}

// Run repairs until ctx ends.
func (r *Repairer) Run(ctx context.Context, w *watches.Watches) {
	defer r.unwired.Store(0)
	if !w.Await(ctx) {
		return
	}
	t := &term{
		Repairer: r, watches: w, ledger: ledger{lease: r.config.Ledger},
		missed: map[kube.Key]*missed{}, followed: map[string]bool{}, dueAt: time.Now(),
		evictions: rate.NewLimiter(evictionsPerSecond, evictionsPerSecond), events: rate.NewLimiter(eventsPerSecond, eventsPerSecond),
		complain: rate.Sometimes{Interval: time.Minute},
	}
	wake := make(chan struct{}, 1)
	pods, nodes, scopes := w.PodChanges.Subscribe(ctx, wake), w.NodeChanges.Subscribe(ctx, wake), r.config.Facts.Changes().Subscribe(ctx, wake)
	t.absorb(nil, map[names.Scope]bool{{}: true})
	for pause.For(ctx, t.untilDue(), wake) {
		concerned := t.absorb(pods.Take(), scopes.Take())
		if len(nodes.Take()) > 0 && len(t.followed) > 0 || concerned || t.untilDue() <= 0 {
			t.pass(ctx)
		}
		pause.For(ctx, passEvery, nil)
	}
}

func (t *term) untilDue() time.Duration {
	if t.dueAt.IsZero() {
		return pause.Forever
	}
	return time.Until(t.dueAt)
}

// due reports whether a time has come. If not, it arranges a pass for then.
func (t *term) due(at time.Time) bool {
	if !at.After(time.Now()) {
		return true
	}
	if t.dueAt.IsZero() || at.Before(t.dueAt) {
		t.dueAt = at
	}
	return false
}

func (t *term) pass(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	t.dueAt = time.Time{}
	t.confirm()
	t.announce(ctx)
	if !t.config.Eviction.Enabled {
		return
	}
	if !t.ledger.loaded {
		if _, err := t.ledger.read(ctx); err != nil {
			t.warn(ctx, "read the ledger", kube.Key{Name: LedgerLease}, err)
			return
		}
	}
	// With the watch down, a replacement that is not wired would go unseen.
	if t.watches.Pods.Stale() > 0 {
		t.due(time.Now().Add(firstRetry))
		return
	}
	done := map[entry]bool{}
	for id, o := range t.owners() {
		for _, place := range o.repaired() {
			done[o.evictions[place]] = true
		}
		t.repairOwner(ctx, id, o)
	}
	if len(done) > 0 {
		if err := t.ledger.remove(ctx, done); err != nil {
			t.warn(ctx, "take finished repairs off the ledger", kube.Key{Name: LedgerLease}, err)
		}
	}
}

// warn arranges another pass. It drops the errors of a term that is ending, and logs at most once a minute.
func (t *term) warn(ctx context.Context, step string, key kube.Key, err error) {
	const retryAfter = 5 * time.Second
	if t.due(time.Now().Add(retryAfter)); !errors.Is(ctx.Err(), context.Canceled) {
		t.complain.Do(func() {
			t.config.Log.WarnContext(ctx, "a repair step failed", "step", step, "object", key.String(), "error", err)
		})
	}
}
