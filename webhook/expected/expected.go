// Package expected follows the ACK and Crossplane objects that are about to
// become EKS associations. Every replica does so itself, because the first pod
// often follows such an object sooner than the leader could mirror it.
package expected

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
)

// Watcher is safe for concurrent use.
type Watcher struct {
	client  *kube.Client
	groups  []*group
	changed chan struct{}

	mu sync.RWMutex
	// byAccount holds each account's announcements by object. Guarded by mu.
	byAccount map[association.Account]map[origin]association.MirroredSpec
	// accounts is its inverse. Guarded by mu.
	accounts map[origin]association.Account
}

type group struct {
	cache *kube.Cache[association.MirroredSpec]
	// uninstalled is set while the API server says that it lacks the group.
	uninstalled atomic.Bool
}

type origin struct {
	group *group
	key   kube.Key
}

// New returns a watcher that knows nothing until Run is called.
func New(client *kube.Client, scope Scope, log *slog.Logger) *Watcher {
	w := &Watcher{
		client:    client,
		changed:   make(chan struct{}, 1),
		byAccount: map[association.Account]map[origin]association.MirroredSpec{},
		accounts:  map[origin]association.Account{},
	}
	for _, resource := range resources() {
		g := &group{}
		g.cache = kube.NewCache(kube.CacheConfig[object, association.MirroredSpec]{
			Client: client, Log: log, Optional: true,
			Query:    kube.Query{Resource: resource},
			Keep:     func(o *object) (association.MirroredSpec, bool) { return scope.spec(resource, o, time.Now()) },
			OnChange: func(key kube.Key) { w.index(origin{g, key}) },
		})
		w.groups = append(w.groups, g)
	}
	return w
}

// Run watches until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, g := range w.groups {
		running.Go(func() {
			w.awaitInstall(ctx, g)
			g.cache.Run(ctx)
		})
	}
	running.Wait()
}

// installPoll is short because one sync may install a CRD and then use it. The
// cache would wait by itself, but backs off for much longer.
const installPoll = 2 * time.Second

func (w *Watcher) awaitInstall(ctx context.Context, g *group) {
	resource := g.cache.Resource()
	for {
		_, err := w.client.Read(ctx, "/apis/"+resource.Group+"/"+resource.Version)
		g.uninstalled.Store(apierrors.IsNotFound(err))
		if err == nil || !pause.For(ctx, installPoll, nil) {
			return
		}
	}
}

func (w *Watcher) index(o origin) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if account, ok := w.accounts[o]; ok {
		delete(w.accounts, o)
		delete(w.byAccount[account], o)
		if len(w.byAccount[account]) == 0 {
			delete(w.byAccount, account)
		}
	}
	if spec, presence := o.group.cache.Get(o.key); presence == kube.Present {
		account := accountOf(spec)
		if w.byAccount[account] == nil {
			w.byAccount[account] = map[origin]association.MirroredSpec{}
		}
		w.byAccount[account][o], w.accounts[o] = spec, account
	}
	pause.Wake(w.changed)
}

// Get returns the account's announcement that lasts longest, if one still counts.
func (w *Watcher) Get(account association.Account) (association.MirroredSpec, bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	var best association.MirroredSpec
	for _, spec := range w.byAccount[account] {
		if order := spec.ExpiresAt.Compare(best.ExpiresAt); order > 0 || order == 0 && spec.Source < best.Source {
			best = spec
		}
	}
	return best, best.Origin != "" && time.Now().Before(best.ExpiresAt)
}

// Accounts lists those for which Get may have an answer.
func (w *Watcher) Accounts() []association.Account {
	w.mu.RLock()
	defer w.mu.RUnlock()
	accounts := make([]association.Account, 0, len(w.byAccount))
	for account := range w.byAccount {
		accounts = append(accounts, account)
	}
	return accounts
}

// Changed signals its one reader after any change.
func (w *Watcher) Changed() <-chan struct{} { return w.changed }

// Settled reports whether every group has been listed, or cannot be.
func (w *Watcher) Settled() bool {
	for _, g := range w.groups {
		_, presence := g.cache.Get(kube.Key{})
		if err := g.cache.Err(); presence == kube.Unknown && !g.uninstalled.Load() && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err) {
			return false
		}
	}
	return true
}
