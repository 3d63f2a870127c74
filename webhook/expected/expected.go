// Package expected follows the ACK and Crossplane objects that are about to
// become EKS associations. Every replica does so itself, because the first pod
// often follows such an object sooner than the leader could mirror it.
package expected

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/notify"
)

// Watcher is safe for concurrent use.
type Watcher struct {
	lookup.APIServer
	client  *kube.Client
	scope   Scope
	groups  []*group
	changes notify.Hub[association.Account]

	mu sync.RWMutex
	// byAccount holds each account's announcements by object. Guarded by mu.
	byAccount map[association.Account]map[origin]association.MirroredSpec
	// accounts has every object that is about an account here, whatever its age. Guarded by mu.
	accounts map[origin]association.Account
}

type group struct {
	cache *kube.Cache[kept]
	// uninstalled is set while the API server says that it lacks the group.
	uninstalled atomic.Bool
	// installed is signalled when a look-up has seen the group.
	installed chan struct{}
	// unreadableAt is when a look-up last found that it is not there or not allowed.
	unreadableAt atomic.Pointer[time.Time]
}

// kept is held for every object, so that the cache can be counted. Only the version is set for one that is not about this cluster.
type kept struct {
	version string
	spec    association.MirroredSpec
}

type origin struct {
	group *group
	key   kube.Key
}

// New returns a watcher that knows nothing until Run is called.
func New(client *kube.Client, scope Scope, log *slog.Logger) *Watcher {
	w := &Watcher{
		client: client, scope: scope,
		byAccount: map[association.Account]map[origin]association.MirroredSpec{},
		accounts:  map[origin]association.Account{},
	}
	for _, resource := range resources() {
		g := &group{installed: make(chan struct{}, 1)}
		g.unreadableAt.Store(&time.Time{})
		g.cache = kube.NewCache(kube.CacheConfig[object, kept]{
			Client: client, Log: log, Optional: true,
			Query:    kube.Query{Resource: resource},
			Keep:     func(o *object) (kept, bool) { return kept{o.Metadata.ResourceVersion, scope.spec(resource, o)}, true },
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

// installPoll can be long, since the look-up of a new pod notices a new CRD too.
const (
	installPoll = time.Minute
	retryAfter  = 2 * time.Second
)

func (w *Watcher) awaitInstall(ctx context.Context, g *group) {
	resource := g.cache.Resource()
	for {
		_, err := w.client.Read(ctx, "/apis/"+resource.Group+"/"+resource.Version)
		wait := retryAfter
		if g.uninstalled.Store(apierrors.IsNotFound(err)); g.uninstalled.Load() {
			wait = installPoll
		}
		if err == nil || !pause.For(ctx, wait, g.installed) {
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
		w.changes.Publish(account)
	}
	object, _ := o.group.cache.Get(o.key)
	if object.spec.Origin == "" {
		return
	}
	account := accountOf(object.spec)
	if w.accounts[o] = account; counts(object.spec) {
		if w.byAccount[account] == nil {
			w.byAccount[account] = map[origin]association.MirroredSpec{}
		}
		w.byAccount[account][o] = object.spec
		w.changes.Publish(account)
	}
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
	return best, counts(best)
}

// Accounts lists those for which Get may have an answer.
func (w *Watcher) Accounts() []association.Account {
	w.mu.RLock()
	defer w.mu.RUnlock()
	return slices.Collect(maps.Keys(w.byAccount))
}

// Changes names the account of each object that is new, changed or gone.
func (w *Watcher) Changes() *notify.Hub[association.Account] { return &w.changes }

// Settled reports whether every group has been listed, or cannot be.
func (w *Watcher) Settled() bool {
	for _, g := range w.groups {
		_, presence := g.cache.Get(kube.Key{})
		if presence == kube.Unknown && !g.uninstalled.Load() && !unreadable(g.cache.Err()) {
			return false
		}
	}
	return true
}

func unreadable(err error) bool { return apierrors.IsNotFound(err) || apierrors.IsForbidden(err) }
