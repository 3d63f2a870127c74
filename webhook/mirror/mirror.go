// Package mirror copies EKS and Expected associations into MirroredAssociation
// objects, and keeps the status of Declared ones. Only the leader runs it.
package mirror

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/eksapi"
)

// EKS is the association API.
type EKS interface {
	Page(ctx context.Context, token string) (page []eksapi.Summary, next string, err error)
	Exists(ctx context.Context, account association.Account) (bool, error)
	Describe(ctx context.Context, id string) (eksapi.Details, error)
}

// Expected is the source of Expected associations.
type Expected interface {
	Get(account association.Account) (association.MirroredSpec, bool)
	Accounts() []association.Account
	Changed() <-chan struct{}
	// Settled is false while a missing association may only be unread.
	Settled() bool
}

// Objects is the stored collection, as one term of leadership sees it.
type Objects interface {
	Run(ctx context.Context)
	Synced() <-chan struct{}
	Get(key kube.Key) (association.MirroredSpec, kube.Presence)
	All(yield func(kube.Key, association.MirroredSpec) bool)
	Put(ctx context.Context, spec association.MirroredSpec) error
	Delete(ctx context.Context, account association.Account) error
	// Nodes counts the nodes, whose agents watch the collection.
	Nodes(ctx context.Context) (int, error)
}

// Config describes a Mirror.
type Config struct {
	EKS      EKS
	Expected Expected
	// Interval is the time from the start of one listing to the next, if the budget allows.
	Interval time.Duration
	// QPS is the budget for all of the mirror's calls to EKS.
	QPS     float64
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Mirror outlives terms of leadership, and starts each from the stored objects.
type Mirror struct {
	config Config
	budget *rate.Limiter
	calls  *prometheus.CounterVec

	mu sync.Mutex
	// health is zero between terms. Guarded by mu.
	health health
}

type health struct {
	startedAt, listedAt time.Time
	associations        int
	// failures holds the error of each API whose latest call failed.
	failures map[api]error
}

type api string

const (
	apiList     api = "ListPodIdentityAssociations"
	apiDescribe api = "DescribePodIdentityAssociation"
)

// New registers the mirror's metrics. With no EKS they stay at zero.
func New(config Config) *Mirror {
	m := &Mirror{config: config, budget: rate.NewLimiter(rate.Limit(config.QPS), 1)}
	m.calls = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_mirror_calls_total",
		Help: "The mirror's calls to the EKS association API.",
	}, []string{"api", "outcome"})
	m.calls.WithLabelValues(string(apiList), string(eksapi.OK))
	m.calls.WithLabelValues(string(apiDescribe), string(eksapi.OK))
	config.Metrics.MustRegister(m.calls,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "podcreds_mirror_age_seconds",
			Help: "Time since the leader last listed all EKS associations, or began to lead. 0 on other replicas.",
		}, m.age),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "podcreds_mirror_permission_missing",
			Help: "1 while the leader has no AWS credentials, or may not list or describe associations.",
		}, func() float64 {
			if m.Report().PermissionMissing {
				return 1
			}
			return 0
		}))
	return m
}

func (m *Mirror) age() float64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch h := m.health; {
	case !h.listedAt.IsZero():
		return time.Since(h.listedAt).Seconds()
	case !h.startedAt.IsZero():
		return time.Since(h.startedAt).Seconds()
	}
	return 0
}

// Report returns the mirror's state for the CLI.
func (m *Mirror) Report() leaderreport.Mirror {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := leaderreport.Mirror{ListedAt: m.health.listedAt.UTC().Truncate(time.Second), Associations: m.health.associations}
	for _, name := range []api{apiDescribe, apiList} {
		if err := m.health.failures[name]; err != nil {
			r.Error = err.Error()
			r.PermissionMissing = r.PermissionMissing || eksapi.Classify(err) == eksapi.Denied
		}
	}
	return r
}

func (m *Mirror) setHealth(change func(*health)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change(&m.health)
}

// Run mirrors into objects until ctx ends.
func (m *Mirror) Run(ctx context.Context, objects Objects) {
	m.setHealth(func(h *health) { *h = health{startedAt: time.Now(), failures: map[api]error{}} })
	defer m.setHealth(func(h *health) { *h = health{} })
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { objects.Run(ctx) })
	select {
	case <-objects.Synced():
	case <-ctx.Done():
		return
	}
	t := newTerm(m, objects)
	defer t.queue.ShutDown()
	t.setPace(ctx)
	running.Go(func() { t.paceForever(ctx) })
	running.Go(func() { t.listForever(ctx) })
	running.Go(func() { t.describeForever(ctx) })
	running.Go(func() { t.writeForever(ctx) })
	t.compareForever(ctx)
}

const (
	// callTimeout outlasts the agent's hold of a request for the webhook's own credentials.
	callTimeout = 15 * time.Second
	// A call is tried up to maxTries times, with pauses that double from firstPause.
	maxTries   = 5
	firstPause = 250 * time.Millisecond
)

// call spends the budget on every try, and repeats only what may pass by itself.
func (m *Mirror) call(ctx context.Context, name api, try func(context.Context) error) error {
	for n := 1; ; n++ {
		if err := m.budget.Wait(ctx); err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, callTimeout)
		err := try(limited)
		cancel()
		if ctx.Err() != nil {
			return ctx.Err()
		}
		class := eksapi.Classify(err)
		m.calls.WithLabelValues(string(name), string(class)).Inc()
		if n == maxTries || class != eksapi.Throttled && class != eksapi.Failed {
			return err
		}
		pause.For(ctx, firstPause<<(n-1), nil)
	}
}

// note records how an API's latest use ended, and logs when that changes in kind.
func (m *Mirror) note(ctx context.Context, name api, err error) {
	if ctx.Err() != nil {
		return
	}
	var before error
	m.setHealth(func(h *health) { before, h.failures[name] = h.failures[name], err })
	switch class := eksapi.Classify(err); class {
	case eksapi.Classify(before):
	case eksapi.OK:
		m.config.Log.Info("the EKS association API answers again", "api", name)
	case eksapi.Denied:
		m.config.Log.Warn("the webhook may not read EKS associations; give its own account a role that allows this action",
			"action", "eks:"+name, "error", err)
	default:
		m.config.Log.Warn("cannot read EKS associations; keeping what is known", "api", name, "error", err)
	}
}
