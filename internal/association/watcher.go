package association

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	"podcreds.io/podcreds/internal/kube"
)

// WatcherConfig describes a Watcher.
type WatcherConfig struct {
	Client *kube.Client
	Log    *slog.Logger
	// OnChange, if set, is called after an account's associations change. Calls
	// may overlap and repeat, so read the state with Get.
	OnChange func(Account)
	// ListUpTo, if above zero, is the most objects of a kind that are listed. Past
	// it the watcher knows only the accounts given to Track, so that what a node
	// costs the API server does not grow with the cluster.
	ListUpTo int64
}

// Watcher follows both kinds of association.
type Watcher struct {
	mirrored *kube.Cache[Association]
	declared *kube.Cache[Association]
	// hashed maps the hashed names that were seen back to their accounts.
	hashed sync.Map
}

// NewWatcher returns a watcher that knows nothing until Run is called.
func NewWatcher(config WatcherConfig) *Watcher {
	w := &Watcher{}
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
	return w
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
	w.declared.Run(ctx)
	group.Wait()
}

// Get answers from memory.
func (w *Watcher) Get(account Account) Set {
	mirrored, mirroredPresence := w.mirrored.Get(MirroredKey(account))
	declared, declaredPresence := w.declared.Get(kube.Key(account))
	return Set{
		Mirrored: mirrored.at(time.Now()), MirroredKnown: mirroredPresence != kube.Unknown,
		Declared: declared, DeclaredKnown: declaredPresence != kube.Unknown,
	}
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
	return errors.Join(w.declared.Fill(ctx, kube.Key(account)), w.mirrored.Fill(ctx, MirroredKey(account)))
}

// Mirrored returns the cache of MirroredAssociation objects, for its health.
func (w *Watcher) Mirrored() *kube.Cache[Association] { return w.mirrored }

// Declared returns the cache of Association objects, for its health.
func (w *Watcher) Declared() *kube.Cache[Association] { return w.declared }
