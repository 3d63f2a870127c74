// Package facts gathers what the wiring rules need to know about a pod's
// account: from memory, and by look-up where memory may be behind.
package facts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/expected"
	"podcreds.io/podcreds/webhook/telemetry"
)

// Config describes a Store.
type Config struct {
	Client   *kube.Client
	Settings *wiring.Settings
	// EKS and Expected are nil outside EKS.
	EKS      *eksapi.Client
	Expected *expected.Watcher
	// Identities may be nil.
	Identities *Identities
	// RoleMapNamespace, if set, holds the AWS webhook's ConfigMap.
	RoleMapNamespace string
	// LookupTimeout is shared by all look-ups of one review.
	LookupTimeout time.Duration
	// LookupRate is how many EKS look-ups a second may find nothing.
	LookupRate float64
	Metrics    prometheus.Registerer
	Log        *slog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	config       Config
	accounts     *kube.Cache[account]
	namespaces   *kube.Cache[wiring.Toggle]
	associations *association.Watcher
	// roleText is nil when the ConfigMap is not in use. roles is its last good content.
	roleText *kube.Cache[string]
	roles    atomic.Pointer[wiring.RoleMap]
	lookups
}

// New returns a store that has only look-ups to go by until Run is called.
func New(config Config) *Store {
	s := &Store{config: config}
	s.accounts = kube.NewCache(kube.CacheConfig[object, account]{
		Client: config.Client, Log: config.Log,
		Query: kube.Query{Resource: core("serviceaccounts")},
		Keep:  func(o *object) (account, bool) { return keepAccount(config.Settings, o), true },
	})
	s.namespaces = kube.NewCache(kube.CacheConfig[object, wiring.Toggle]{
		Client: config.Client, Log: config.Log,
		Query: kube.Query{Resource: core("namespaces")},
		Keep:  func(o *object) (wiring.Toggle, bool) { return keepNamespace(o), true },
	})
	s.associations = association.NewWatcher(association.WatcherConfig{Client: config.Client, Log: config.Log})
	telemetry.RegisterWatches(config.Metrics, s.accounts, s.namespaces, s.associations.Mirrored(), s.associations.Declared())
	s.roles.Store(&wiring.RoleMap{})
	if config.RoleMapNamespace != "" {
		s.roleText = kube.NewCache(kube.CacheConfig[object, string]{
			Client: config.Client, Log: config.Log,
			Query:    kube.Query{Resource: core("configmaps"), Namespace: config.RoleMapNamespace, FieldSelector: "metadata.name=" + wiring.RoleMapName},
			Keep:     func(o *object) (string, bool) { return o.Data[wiring.RoleMapKey], true },
			OnChange: s.loadRoles,
		})
		telemetry.RegisterWatches(config.Metrics, s.roleText)
	}
	s.setUpLookups()
	return s
}

func (s *Store) loadRoles(key kube.Key) {
	text, _ := s.roleText.Get(key)
	roles, err := wiring.ParseRoleMap(text)
	if err != nil {
		s.config.Log.Error("cannot read the ConfigMap of roles; keeping its last good content", "configMap", key.String(), "error", err)
		return
	}
	s.roles.Store(&roles)
}

// Run follows every source until ctx ends.
func (s *Store) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { s.accounts.Run(ctx) })
	running.Go(func() { s.namespaces.Run(ctx) })
	running.Go(func() { s.associations.Run(ctx) })
	if s.roleText != nil {
		running.Go(func() { s.roleText.Run(ctx) })
	}
	if s.config.Expected != nil {
		running.Go(func() { s.config.Expected.Run(ctx) })
	}
	if s.config.Identities != nil {
		running.Go(func() { s.config.Identities.Run(ctx, s.config.Log) })
	}
	running.Wait()
}

// Ready says what has not been listed yet. Associations may be unreadable, so
// that a cluster without the CRDs still gets IRSA and look-ups.
func (s *Store) Ready() error {
	err := errors.Join(unlisted(s.accounts), unlisted(s.namespaces))
	if s.roleText != nil {
		err = errors.Join(err, unlisted(s.roleText))
	}
	for _, cache := range []*kube.Cache[association.Association]{s.associations.Mirrored(), s.associations.Declared()} {
		if cache.Err() == nil {
			err = errors.Join(err, unlisted(cache))
		}
	}
	return err
}

func unlisted[V comparable](cache *kube.Cache[V]) error {
	select {
	case <-cache.Synced():
		return nil
	default:
		return errors.Join(fmt.Errorf("%s have not been listed yet", cache.Resource()), cache.Err())
	}
}

// Cached answers from memory alone, and tells whether the service account exists.
func (s *Store) Cached(name association.Account) (wiring.Facts, kube.Presence) {
	m := s.recall(name)
	return m.Facts, m.accountIs
}

// memory is what the caches hold about one account, and how sure they are.
type memory struct {
	wiring.Facts
	account                account
	accountIs, namespaceIs kube.Presence
	declaredKnown          bool
}

func (s *Store) recall(name association.Account) memory {
	var m memory
	m.account, m.accountIs = s.accounts.Get(kube.Key(name))
	m.Account = m.account.settings()
	m.Namespace, m.namespaceIs = s.namespaces.Get(kube.Key{Name: name.Namespace})
	m.Mapped = s.roles.Load().Find(name.Namespace, name.Name)
	set := s.associations.Get(name)
	m.EKS = set.Mirrored.Origin == association.EKS || s.config.Identities.Has(name)
	m.Declared, m.declaredKnown = set.Declared.Exists(), set.DeclaredKnown
	m.Expected = set.Mirrored.Origin == association.Expected
	if !m.Expected && s.config.Expected != nil {
		_, m.Expected = s.config.Expected.Get(name)
	}
	return m
}
