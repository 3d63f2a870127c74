package facts

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

const (
	// apiRate is how many reads a second, of each kind, may find nothing in the API server.
	apiRate = 100
	// foundFor spares EKS the other pods of an account until the mirror has it.
	foundFor = 5 * time.Second
)

type lookups struct {
	accountLookup, namespaceLookup, declaredLookup *lookup.Lookup[*object]
	eksLookup                                      *lookup.Lookup[struct{}]
	missingAccounts                                prometheus.Counter

	mu sync.Mutex
	// foundAt says when EKS last confirmed an account. Guarded by mu.
	foundAt map[association.Account]time.Time
	// sweptAt is when foundAt last lost its old entries. Guarded by mu.
	sweptAt time.Time
}

func (s *Store) setUpLookups() {
	counts := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_webhook_lookups_total",
		Help: "Questions that admission put to the API server or to EKS, by how they ended.",
	}, []string{"kind", "outcome"})
	s.missingAccounts = prometheus.NewCounter(prometheus.CounterOpts{
		Name: "pod_identity_webhook_missing_sa_count",
		Help: "Reviews whose service account was found neither in the cache nor by a look-up.",
	})
	s.config.Metrics.MustRegister(counts, s.missingAccounts)
	s.foundAt = map[association.Account]time.Time{}

	read := func(resource kube.Resource, namespaced bool) func(context.Context, kube.Key) (*object, bool, error) {
		return func(ctx context.Context, key kube.Key) (*object, bool, error) {
			if !namespaced {
				key.Namespace = ""
			}
			o, err := kube.Get[object](ctx, s.config.Client, resource, key)
			if apierrors.IsNotFound(err) {
				return nil, false, nil
			}
			return o, err == nil, err
		}
	}
	s.accountLookup = newLookup(s, counts, "account", apiRate, read(core("serviceaccounts"), true))
	s.namespaceLookup = newLookup(s, counts, "namespace", apiRate, read(core("namespaces"), false))
	s.declaredLookup = newLookup(s, counts, "declared", apiRate, read(association.DeclaredResource(), true))
	s.eksLookup = newLookup(s, counts, "eks", s.config.LookupRate, func(ctx context.Context, key kube.Key) (struct{}, bool, error) {
		found, err := s.config.EKS.Exists(ctx, association.Account(key))
		if eksapi.Classify(err) == eksapi.Rejected {
			// EKS holds no such name, and one tenant's odd name must not open the circuit for all.
			err = nil
		}
		return struct{}{}, found, err
	})
}

func newLookup[V any](s *Store, counts *prometheus.CounterVec, kind string, rate float64, fetch func(context.Context, kube.Key) (V, bool, error)) *lookup.Lookup[V] {
	counters := map[lookup.Outcome]prometheus.Counter{}
	for _, outcome := range lookup.Outcomes() {
		counters[outcome] = counts.WithLabelValues(kind, string(outcome))
	}
	return lookup.New(lookup.Config[V]{
		Fetch:   fetch,
		Rate:    rate,
		Count:   func(outcome lookup.Outcome) { counters[outcome].Inc() },
		Tripped: func(err error) { s.config.Log.Warn("look-ups keep failing; pausing them", "kind", kind, "error", err) },
	})
}

// Gather returns the facts about a pod, and warnings for its creator where a
// look-up that might have changed them got no answer.
func (s *Store) Gather(ctx context.Context, pod *wiring.Pod) (wiring.Facts, []string) {
	name := association.Account{Namespace: pod.Namespace, Name: pod.ServiceAccount}
	g := gathering{Store: s, memory: s.recall(name), pod: pod, name: name, deadline: time.Now().Add(s.config.LookupTimeout)}
	g.isNew = g.accountIs != kube.Present || g.account.isNew()
	if g.accountIs != kube.Present {
		g.readAccount(ctx)
	}
	if g.namespaceIs != kube.Present && !pod.LateBinding().Decides() && !g.Account.LateBinding.Decides() {
		g.readNamespace(ctx)
	}
	if rule := g.rule(); rule == wiring.RuleIRSA || rule == wiring.RuleNone {
		g.askEKS(ctx)
	}
	// An Association that was applied with its account may still be on its way through the watch.
	if (g.isNew || !g.declaredKnown) && g.rule() == wiring.RuleNone {
		g.readDeclared(ctx)
	}
	return g.Facts, g.warnings
}

// gathering is the state of one Gather.
type gathering struct {
	*Store
	memory
	pod      *wiring.Pod
	name     association.Account
	deadline time.Time
	isNew    bool
	warnings []string
}

func (g *gathering) rule() wiring.Rule { return g.config.Settings.Decide(g.pod, g.Facts).Rule }

// ask does not trouble a service with a name that no account can have.
func ask[V any](ctx context.Context, g *gathering, l *lookup.Lookup[V], key kube.Key, what string) (V, lookup.Outcome) {
	if !names.Valid(g.name) {
		var none V
		return none, lookup.Absent
	}
	value, outcome := l.Get(ctx, key, g.deadline)
	if !outcome.Answered() && g.isNew {
		g.warnings = append(g.warnings, fmt.Sprintf(
			"podcreds: could not look up %s %s (%s); if the pod gets no AWS credentials, create it again", what, g.name, outcome))
	}
	return value, outcome
}

func (g *gathering) readAccount(ctx context.Context) {
	o, outcome := ask(ctx, g, g.accountLookup, kube.Key(g.name), "the service account")
	if outcome != lookup.Found {
		g.missingAccounts.Inc()
		return
	}
	read := keepAccount(g.config.Settings, o)
	g.Account, g.isNew = read.settings(), read.isNew()
}

func (g *gathering) readNamespace(ctx context.Context) {
	// The key repeats the name, because budgets go by its namespace.
	key := kube.Key{Namespace: g.name.Namespace, Name: g.name.Namespace}
	if o, outcome := ask(ctx, g, g.namespaceLookup, key, "the namespace of"); outcome == lookup.Found {
		g.Namespace = keepNamespace(o)
	}
}

func (g *gathering) readDeclared(ctx context.Context) {
	if err := g.associations.Declared().Err(); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return
	}
	_, outcome := ask(ctx, g, g.declaredLookup, kube.Key(g.name), "the Association")
	g.Declared = outcome == lookup.Found
}

func (g *gathering) askEKS(ctx context.Context) {
	if g.config.EKS == nil {
		g.EKSUnknown = true
		return
	}
	if g.EKS = g.foundLately(g.name); g.EKS {
		return
	}
	_, outcome := ask(ctx, g, g.eksLookup, kube.Key(g.name), "the EKS association of")
	g.EKS, g.EKSUnknown = outcome == lookup.Found, !outcome.Answered()
	if g.EKS {
		g.noteFound(g.name)
	}
}

func (l *lookups) foundLately(name association.Account) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.foundAt[name]) < foundFor
}

func (l *lookups) noteFound(name association.Account) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.foundAt[name] = now
	if now.Sub(l.sweptAt) > foundFor {
		l.sweptAt = now
		maps.DeleteFunc(l.foundAt, func(_ association.Account, at time.Time) bool { return now.Sub(at) >= foundFor })
	}
}
