// Package gather finds the facts for one review: from memory, and by look-up
// wherever memory that is behind could leave the pod with the wrong role.
package gather

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/facts"
	"podcreds.io/podcreds/webhook/lookup"
)

// Calls a second to the API server.
const (
	// objectRate is for service accounts and namespaces. Those reads are as rare as new objects.
	objectRate   = 200
	declaredRate = 100
	// expectedRate is lower since ACK and Crossplane objects cannot be asked for by account.
	expectedRate = 20
)

const (
	// newFor is how long an account's first pod may plausibly be racing its association.
	newFor = 2 * time.Minute
	// sharedFor is how long the pods of one owner may share an answer.
	sharedFor = 2 * time.Second
)

// Store is facts.Store.
type Store interface {
	Get(name association.Account, hostNetwork bool) facts.Known
	ReadAccount(ctx context.Context, name association.Account, k *facts.Known) error
	ReadNamespace(ctx context.Context, name association.Account, k *facts.Known) error
	ReadDeclared(ctx context.Context, name association.Account, k *facts.Known) error
	MirroredAccounts(yield func(association.Account) bool)
	DeclaredAccounts(yield func(association.Account) bool)
}

// Patterns is a PatternSource.
type Patterns interface {
	lookup.Source
	Latest() *association.Patterns
}

// Config describes a Gatherer.
type Config struct {
	Store    Store
	Settings *wiring.Settings
	Eviction *eviction.Policy
	// EKS and Expected are nil outside EKS.
	EKS, Declared, Expected lookup.Source
	Patterns                Patterns
	// EKSRate is the most calls a second to EKS, and OnEKSPage sees what they return.
	EKSRate   float64
	OnEKSPage func(lookup.Progress)
	// Timeout is shared by all look-ups of one review.
	Timeout time.Duration
	Metrics prometheus.Registerer
	Log     *slog.Logger
}

// Gatherer is safe for concurrent use.
type Gatherer struct {
	config Config
	// eks and expected have no queue outside EKS.
	account, namespace, eks, declared, patterns, expected kind
	objects                                               *rate.Limiter
	missingAccounts                                       prometheus.Counter
	// answered holds new accounts that have had an answer, and shared the owners that may reuse theirs.
	answered recent[association.Account]
	shared   recent[sharing]
}

// kind is one thing to look up.
type kind struct {
	// what goes before the account's name in a warning.
	what   string
	counts map[lookup.Outcome]prometheus.Counter
	queue  *lookup.Queue
}

// sharing names the pods that would put the same questions.
type sharing struct {
	owner   string
	account association.Account
	rule    wiring.Rule
}

// New registers the look-ups' metrics.
func New(config Config) *Gatherer {
	lookups := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_webhook_lookups_total",
		Help: "Questions that admission put to the API server or to EKS, by how they ended.",
	}, []string{"kind", "outcome"})
	calls := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_webhook_lookup_calls_total",
		Help: "Calls that were made to answer questions about associations.",
	}, []string{"kind"})
	newKind := func(name, what string, queue lookup.Config) kind {
		k := kind{what: what, counts: map[lookup.Outcome]prometheus.Counter{}}
		for _, outcome := range []lookup.Outcome{lookup.Found, lookup.Absent, lookup.Timeout, lookup.Denied, lookup.Failed} {
			k.counts[outcome] = lookups.WithLabelValues(name, string(outcome))
		}
		if queue.Source != nil {
			queue.Kind, queue.Timeout, queue.Log, queue.OnCall = name, config.Timeout, config.Log, calls.WithLabelValues(name).Inc
			k.queue = lookup.New(queue)
		}
		return k
	}
	g := &Gatherer{
		config:    config,
		account:   newKind("account", "the service account", lookup.Config{}),
		namespace: newKind("namespace", "the namespace of", lookup.Config{}),
		eks: newKind("eks", "the EKS association of", lookup.Config{
			Source: config.EKS, Rate: config.EKSRate, Known: config.Store.MirroredAccounts, OnPage: config.OnEKSPage,
		}),
		declared: newKind("declared", "the Association", lookup.Config{
			Source: config.Declared, Rate: declaredRate, Known: config.Store.DeclaredAccounts,
		}),
		patterns: newKind("patterns", "the ClusterAssociation of", lookup.Config{Source: config.Patterns, Rate: declaredRate}),
		expected: newKind("expected", "the ACK and Crossplane objects of", lookup.Config{Source: config.Expected, Rate: expectedRate}),
		objects:  rate.NewLimiter(objectRate, objectRate),
		missingAccounts: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "pod_identity_webhook_missing_sa_count",
			Help: "Reviews whose service account was found neither in the cache nor by a look-up.",
		}),
		answered: recent[association.Account]{lasts: newFor},
		shared:   recent[sharing]{lasts: sharedFor},
	}
	config.Metrics.MustRegister(lookups, calls, g.missingAccounts)
	return g
}

// EKSQueue returns the queue that makes all of this replica's calls to EKS, or nil.
func (g *Gatherer) EKSQueue() *lookup.Queue { return g.eks.queue }

// Run serves the look-ups until ctx ends.
func (g *Gatherer) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	for _, queue := range []*lookup.Queue{g.eks.queue, g.declared.queue, g.patterns.queue, g.expected.queue} {
		if queue != nil {
			running.Go(func() { queue.Run(ctx) })
		}
	}
}
