// Package facts keeps in memory what the wiring rules need to know about each service account.
package facts

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/expected"
	"podcreds.io/podcreds/webhook/identities"
	"podcreds.io/podcreds/webhook/names"
	"podcreds.io/podcreds/webhook/notify"
	"podcreds.io/podcreds/webhook/telemetry"
)

// Config describes a Store.
type Config struct {
	Client   *kube.Client
	Settings *wiring.Settings
	// Selector picks the namespaces whose pods the API server sends to the webhook.
	Selector labels.Selector
	// Expected and Identities may be nil.
	Expected   *expected.Watcher
	Identities *identities.File
	// RoleMapNamespace, if set, holds the AWS webhook's ConfigMap.
	RoleMapNamespace string
	Metrics          prometheus.Registerer
	Log              *slog.Logger
}

// Store is safe for concurrent use.
type Store struct {
	config       Config
	accounts     *kube.Cache[account]
	namespaces   *kube.Cache[namespace]
	associations *association.Watcher
	// roleText is nil when the ConfigMap is not in use. roles is its last good content.
	roleText *kube.Cache[string]
	roles    atomic.Pointer[wiring.RoleMap]
	changes  notify.Hub[names.Scope]
}

// New returns a store that knows nothing until Run is called.
func New(config Config) *Store {
	s := &Store{config: config}
	s.accounts = kube.NewCache(kube.CacheConfig[object, account]{
		Client: config.Client, Log: config.Log,
		Query:    kube.Query{Resource: core("serviceaccounts")},
		Keep:     s.keepAccount,
		OnChange: func(key kube.Key) { s.changes.Publish(names.Scope(key)) },
	})
	s.namespaces = kube.NewCache(kube.CacheConfig[object, namespace]{
		Client: config.Client, Log: config.Log,
		Query:    kube.Query{Resource: core("namespaces")},
		Keep:     s.keepNamespace,
		OnChange: func(key kube.Key) { s.changes.Publish(names.Scope{Namespace: key.Name}) },
	})
	s.associations = association.NewWatcher(association.WatcherConfig{
		Client: config.Client, Log: config.Log,
		OnChange:   func(account association.Account) { s.changes.Publish(names.Scope(account)) },
		OnPatterns: func() { s.changes.Publish(names.Scope{}) },
	})
	telemetry.RegisterWatches(config.Metrics, s.accounts, s.namespaces, s.associations.Mirrored(), s.associations.Declared(), s.associations.Cluster())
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
	s.changes.Publish(names.Scope{})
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
		running.Go(func() { s.config.Identities.Run(ctx, s.config.Log, func() { s.changes.Publish(names.Scope{}) }) })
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

// Changes names the accounts whose facts may have changed.
func (s *Store) Changes() *notify.Hub[names.Scope] { return &s.changes }

// MirroredAccounts yields the accounts that the mirror has. A hashed name comes as a namespace, which is near enough for counting.
func (s *Store) MirroredAccounts(yield func(association.Account) bool) {
	for key := range s.associations.Mirrored().All {
		if namespace, name, _ := strings.Cut(key.Name, "."); !yield(association.Account{Namespace: namespace, Name: name}) {
			return
		}
	}
}

// DeclaredAccounts yields the accounts that have an Association.
func (s *Store) DeclaredAccounts(yield func(association.Account) bool) {
	for key := range s.associations.Declared().All {
		if !yield(association.Account(key)) {
			return
		}
	}
}

// Patterns returns the ClusterAssociations, or nil.
func (s *Store) Patterns() *association.Patterns {
	patterns, _ := s.associations.Patterns()
	return patterns
}

// Accounts returns every service account.
func (s *Store) Accounts() (all []association.Account) {
	for key := range s.accounts.All {
		all = append(all, association.Account(key))
	}
	return all
}
