package association

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
)

// WatcherConfig describes a Watcher.
type WatcherConfig struct {
	Client *kube.Client
	Log    *slog.Logger
	// OnChange, if set, is called after an account's associations change. Calls
	// may overlap and repeat, so read the state with Get.
	OnChange func(Account)
	// OnPatterns, if set, is called after ClusterAssociations change, which may concern any account.
	OnPatterns func()
	// ListUpTo, if above zero, is the most objects of a kind that are listed. Past
	// it the watcher knows only the accounts given to Track, so that what a node
	// costs the API server does not grow with the cluster. ClusterAssociations are always listed.
	ListUpTo int64
}

// Watcher follows every kind of association.
type Watcher struct {
	mirrored *kube.Cache[Association]
	declared *kube.Cache[Association]
	cluster  *kube.Cache[Pattern]
	// patterns follows cluster, and is nil until that has been listed. indexed is closed then.
	patterns   atomic.Pointer[Patterns]
	indexed    chan struct{}
	reindex    chan struct{}
	onPatterns func()
	// hashed maps the hashed names that were seen back to their accounts.
	hashed sync.Map
}

// NewWatcher returns a watcher that knows nothing until Run is called.
func NewWatcher(config WatcherConfig) *Watcher {
	w := &Watcher{indexed: make(chan struct{}), reindex: make(chan struct{}, 1), onPatterns: config.OnPatterns}
	notify := config.OnChange
	if notify == nil {
		notify = func(Account) {}
	}
	w.mirrored = kube.NewCache(kube.CacheConfig[MirroredObject, Association]{
		Client: config.Client, Log: config.Log, ListUpTo: config.ListUpTo,
		Query: kube.Query{Resource: MirroredResource()},
		Keep:  w.keepMirrored,
		OnChange: func(key kube.Key) {
			if account, ok := w.account(key.Name); ok {
				notify(account)
			}
		},
	})
	w.declared = kube.NewCache(kube.CacheConfig[DeclaredObject, Association]{
		Client: config.Client, Log: config.Log, ListUpTo: config.ListUpTo,
		Query:    kube.Query{Resource: DeclaredResource()},
		Keep:     func(object *DeclaredObject) (Association, bool) { return object.Association(), true },
		OnChange: func(key kube.Key) { notify(Account(key)) },
	})
	w.cluster = kube.NewCache(kube.CacheConfig[ClusterObject, Pattern]{
		Client: config.Client, Log: config.Log,
		Query:    kube.Query{Resource: ClusterResource()},
		Keep:     func(object *ClusterObject) (Pattern, bool) { return object.Pattern(), true },
		OnChange: func(kube.Key) { pause.Wake(w.reindex) },
	})
	return w
}

// index makes one index for each burst of changes.
func (w *Watcher) index(ctx context.Context) {
	for wake := w.cluster.Synced(); pause.For(ctx, pause.Forever, wake); wake = w.reindex {
		list := slices.Collect(maps.Values(maps.Collect(w.cluster.All)))
		if w.patterns.Swap(NewPatterns(list)) == nil {
			close(w.indexed)
		}
		if w.onPatterns != nil {
			w.onPatterns()
		}
	}
}

// Patterns returns the ClusterAssociations, and whether they are known. Where their CRD or the
// right to it was never installed there are none, so that other associations work as they did without it.
func (w *Watcher) Patterns() (patterns *Patterns, known bool) {
	if patterns = w.patterns.Load(); patterns != nil {
		return patterns, true
	}
	err := w.cluster.Err()
	return nil, apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}

// keepMirrored ignores an object under the wrong name, which could otherwise stand for another account.
func (w *Watcher) keepMirrored(object *MirroredObject) (Association, bool) {
	name := object.Metadata.Name
	if name != MirroredName(object.Account()) {
		return Association{}, false
	}
	if !strings.Contains(name, ".") {
		w.hashed.Store(name, object.Account())
	}
	return object.Association(), true
}

func (w *Watcher) account(mirroredName string) (Account, bool) {
	if namespace, name, ok := strings.Cut(mirroredName, "."); ok {
		return Account{Namespace: namespace, Name: name}, true
	}
	stored, _ := w.hashed.Load(mirroredName)
	account, ok := stored.(Account)
	return account, ok
}

// Run watches until ctx ends. It outlasts missing CRDs and an absent API server.
func (w *Watcher) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { w.mirrored.Run(ctx) })
	group.Go(func() { w.cluster.Run(ctx) })
	group.Go(func() { w.index(ctx) })
	w.declared.Run(ctx)
	group.Wait()
}

// Get answers from memory, for a pod of the account that is or is not on the host network.
func (w *Watcher) Get(account Account, hostNetwork bool) Set {
	mirrored, mirroredPresence := w.mirrored.Get(MirroredKey(account))
	declared, declaredPresence := w.declared.Get(kube.Key(account))
	set := Set{
		Mirrored: mirrored.at(time.Now()), MirroredKnown: mirroredPresence != kube.Unknown,
		Declared: declared, DeclaredKnown: declaredPresence != kube.Unknown,
	}
	patterns, known := w.Patterns()
	set.DeclaredKnown = set.DeclaredKnown && (known || declared.Exists())
	set.Cover(patterns, account, hostNetwork)
	return set
}

// Track keeps an account current, whatever ListUpTo is, until Untrack.
func (w *Watcher) Track(account Account) {
	w.mirrored.Track(MirroredKey(account))
	w.declared.Track(kube.Key(account))
}

// Untrack undoes Track.
func (w *Watcher) Untrack(account Account) {
	w.mirrored.Untrack(MirroredKey(account))
	w.declared.Untrack(kube.Key(account))
}

// Fill reads from the API server whatever Get does not know about a tracked account.
func (w *Watcher) Fill(ctx context.Context, account Account) error {
	err := errors.Join(w.declared.Fill(ctx, kube.Key(account)), w.mirrored.Fill(ctx, MirroredKey(account)))
	// Their first listing is under way, unless it has failed.
	if err == nil && w.cluster.Err() == nil && !pause.For(ctx, pause.Forever, w.indexed) {
		return ctx.Err()
	}
	return err
}

// Mirrored returns the cache of MirroredAssociation objects, for its health.
func (w *Watcher) Mirrored() *kube.Cache[Association] { return w.mirrored }

// Declared returns the cache of Association objects, for its health.
func (w *Watcher) Declared() *kube.Cache[Association] { return w.declared }

// Cluster returns the watch of ClusterAssociation objects, for its health.
func (w *Watcher) Cluster() kube.Watch { return w.cluster }
