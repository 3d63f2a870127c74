package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
)

const (
	// maxSettle is how long every API server gets to load a new CA before a
	// replica serves under it. A tenth of the lifetime applies if that is less.
	maxSettle = 30 * time.Second
	// minPause gathers the changes that one round of writes causes.
	minPause    = 100 * time.Millisecond
	retryPause  = time.Second
	callTimeout = 10 * time.Second
)

// KeeperConfig describes a Keeper.
type KeeperConfig struct {
	Client    *kube.Client
	Namespace string
	Secret    string
	Service   string
	// Configuration names the MutatingWebhookConfiguration.
	Configuration string
	Lifetime      time.Duration
	Metrics       prometheus.Registerer
	Log           *slog.Logger
}

// Keeper issues and rotates the certificate, and keeps the caBundle right.
// Every replica runs one. They need no leader, since each write names the
// version that it read and the loser of a race adopts the winner's result.
type Keeper struct {
	config  KeeperConfig
	serving atomic.Pointer[tls.Certificate]
	// failure is the error of the last round, or nil.
	failure  atomic.Pointer[error]
	problems *problems

	// The rest belongs to Run.

	// trusted is the newest CA in the caBundle, and trustedAt when it was first seen there.
	trusted   []byte
	trustedAt time.Time
	// unshared is what this replica would have stored, while there is no Secret.
	unshared map[string][]byte
	writes   writeLog
}

// NewKeeper returns a Keeper that has no certificate until Run is called.
func NewKeeper(config KeeperConfig) *Keeper {
	return &Keeper{config: config, problems: newProblems(config.Metrics)}
}

// Current returns the certificate to serve, or nil.
func (k *Keeper) Current() *tls.Certificate { return k.serving.Load() }

// Ready is nil while there is a certificate that the caBundle trusts.
func (k *Keeper) Ready() error {
	err := errors.New("it is being issued")
	if failure := k.failure.Load(); failure != nil {
		err = *failure
	}
	switch {
	case errors.Is(err, errOtherInstall):
		return err
	case k.Current() == nil:
		return fmt.Errorf("no certificate yet: %w", err)
	}
	return nil
}

// Run works until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	changed := make(chan struct{}, 1)
	var watches sync.WaitGroup
	defer watches.Wait()
	for _, query := range k.queries() {
		watches.Go(func() { k.watch(ctx, query, changed) })
	}
	var reported string
	for ctx.Err() == nil {
		rest, err := k.reconcile(ctx)
		switch {
		case err == nil:
			reported = ""
			k.failure.Store(nil)
		case apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || ctx.Err() != nil:
			rest = 0
		default:
			rest = retryPause
			k.failure.Store(&err)
			if err.Error() != reported {
				reported = err.Error()
				k.config.Log.Error("cannot keep the certificate; retrying", "error", err)
			}
		}
		if k.writes.contested(time.Now()) {
			pause.For(ctx, contestedPause, nil)
			rest = min(rest, contestWindow)
		}
		time.Sleep(minPause)
		pause.For(ctx, rest, changed)
	}
}

func (k *Keeper) queries() []kube.Query {
	return []kube.Query{{
		Resource:  secrets(),
		Namespace: k.config.Namespace, FieldSelector: "metadata.name=" + k.config.Secret,
	}, {
		Resource:      configurations(),
		FieldSelector: "metadata.name=" + k.config.Configuration,
	}}
}

type versioned struct {
	Metadata kube.Meta `json:"metadata"`
}

func (v versioned) Identity() kube.Meta { return v.Metadata }

func (k *Keeper) watch(ctx context.Context, query kube.Query, changed chan<- struct{}) {
	kube.NewCache(kube.CacheConfig[versioned, string]{
		Client: k.config.Client, Log: k.config.Log, Query: query,
		Keep:     func(v *versioned) (string, bool) { return v.Metadata.ResourceVersion, true },
		OnChange: func(kube.Key) { pause.Wake(changed) },
	}).Run(ctx)
}

// reconcile returns how long nothing more needs doing. It reads the
// configuration before the Secret: a bundle that was read too early then meets
// a conflict, and cannot replace a newer one.
func (k *Keeper) reconcile(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	configuration, err := k.readConfiguration(ctx)
	if err != nil {
		return 0, err
	}
	hosts := configuration.hosts(k.service())
	state, err := k.store(ctx, hosts, configuration.bundle())
	if err != nil {
		return 0, err
	}
	if err := k.publish(ctx, configuration, state.data[bundleKey]); err != nil {
		return 0, err
	}

	now, settle := time.Now(), min(maxSettle, k.config.Lifetime/10)
	if ca := authority(state.pair); !bytes.Equal(ca, k.trusted) {
		k.trusted, k.trustedAt = ca, now
	}
	if wait := k.trustedAt.Add(settle).Sub(now); wait > 0 && serves(k.Current(), hosts, now) {
		return wait, nil
	}
	if before := k.serving.Swap(state.pair); before == nil || !before.Leaf.Equal(state.pair.Leaf) {
		k.config.Log.Info("serving a certificate", "expires", state.pair.Leaf.NotAfter)
	}
	// Timers stand still while a machine sleeps, so none is trusted for long.
	return min(renewAt(state.pair, k.config.Lifetime).Sub(now), 10*time.Minute), nil
}
