// Package mirror copies EKS and Expected associations into MirroredAssociation
// objects. Only the leader runs it.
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
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
	"podcreds.io/podcreds/webhook/notify"
)

// EKS is the association API.
type EKS interface {
	List(ctx context.Context, scope names.Scope, token string) (lookup.Page, error)
	Describe(ctx context.Context, id string) (eksapi.Details, error)
}

// Expected is the source of Expected associations.
type Expected interface {
	Get(account association.Account) (association.MirroredSpec, bool)
	Accounts() []association.Account
	Changes() *notify.Hub[association.Account]
	// Settled is false while a missing association may only be unread.
	Settled() bool
}

// Objects is the stored collection, as one term of leadership sees it.
type Objects interface {
	Run(ctx context.Context)
	Synced() <-chan struct{}
	Changes() *notify.Hub[kube.Key]
	Get(key kube.Key) (association.MirroredSpec, kube.Presence)
	All(yield func(kube.Key, association.MirroredSpec) bool)
	Put(ctx context.Context, spec association.MirroredSpec) error
	Delete(ctx context.Context, account association.Account) error
}

// Cluster says what the mirror's work is for.
type Cluster interface {
	// InUse returns the accounts that have a wired pod.
	InUse() map[association.Account]bool
	// NodeCount counts the nodes, whose agents watch the collection.
	NodeCount() (count int, known bool)
}

// Config describes a Mirror.
type Config struct {
	EKS EKS
	// Queue gives each call its turn, after those of waiting pods.
	Queue    *lookup.Queue
	Expected Expected
	// Interval is the time from the start of one listing to the next, while pods are being created.
	Interval time.Duration
	// QPS is the most of the queue's calls that the mirror makes.
	QPS     float64
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Mirror outlives terms of leadership, and starts each from the stored objects.
type Mirror struct {
	config Config
	share  *rate.Limiter
	health

	termMu sync.RWMutex
	// term is nil between terms. Guarded by termMu.
	term *term
}

// New registers the mirror's metrics. With no EKS they stay at zero.
func New(config Config) *Mirror {
	m := &Mirror{config: config, share: rate.NewLimiter(rate.Limit(config.QPS), 1)}
	m.registerMetrics()
	return m
}

// Run mirrors into objects until ctx ends.
func (m *Mirror) Run(ctx context.Context, objects Objects, cluster Cluster) {
	m.withState(func(s *state) { *s = state{startedAt: time.Now(), failures: map[api]error{}} })
	defer m.withState(func(s *state) { *s = state{} })
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { objects.Run(ctx) })
	if !pause.For(ctx, pause.Forever, objects.Synced()) {
		return
	}
	t := newTerm(m, objects, cluster)
	defer t.queue.ShutDown()
	m.setTerm(t)
	defer m.setTerm(nil)
	running.Go(func() { t.listForever(ctx) })
	running.Go(func() { t.describeForever(ctx) })
	running.Go(func() { t.writeForever(ctx) })
	t.compareForever(ctx)
}

func (m *Mirror) setTerm(t *term) {
	m.termMu.Lock()
	defer m.termMu.Unlock()
	m.term = t
}

// inTerm does nothing on a replica that does not lead.
func (m *Mirror) inTerm(use func(*term)) {
	m.termMu.RLock()
	defer m.termMu.RUnlock()
	if m.term != nil {
		use(m.term)
	}
}

// Observe takes in a page that was read for pods.
func (m *Mirror) Observe(p lookup.Progress) { m.inTerm(func(t *term) { t.observe(p) }) }

// PodCreated ends the mirror's rest.
func (m *Mirror) PodCreated() { m.inTerm((*term).activate) }

// Confirms reports whether EKS has listed an account's association since a time.
// While EKS cannot be listed, what the mirror holds is the best that is known.
func (m *Mirror) Confirms(account association.Account, since time.Time) (confirmed bool) {
	m.withState(func(s *state) { confirmed = m.config.EKS == nil || s.failures[apiList] != nil })
	m.inTerm(func(t *term) {
		t.mu.Lock()
		defer t.mu.Unlock()
		e := t.entries[account]
		confirmed = e != nil && e.missedAt.IsZero() && (confirmed || e.seenAt.After(since))
	})
	return confirmed
}

const (
	// callTimeout outlasts the agent's hold of a request for the webhook's own credentials.
	callTimeout = 15 * time.Second
	// A call is tried up to maxTries times, with pauses that double from firstPause.
	maxTries   = 5
	firstPause = 250 * time.Millisecond
)

// call takes a turn for every try, and repeats only what may pass by itself.
func (m *Mirror) call(ctx context.Context, name api, try func(context.Context) error) error {
	for n := 1; ; n++ {
		if err := m.share.Wait(ctx); err != nil {
			return err
		}
		err := m.config.Queue.Do(ctx, func() error {
			limited, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			return try(limited)
		})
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
