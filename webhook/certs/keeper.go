package certs

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
)

const (
	// maxSettle is how long every API server gets to load a new CA before a
	// replica serves under it. A tenth of the lifetime applies if that is less.
	maxSettle = 30 * time.Second
	// minPause keeps a fight over the caBundle from flooding the API server.
	minPause    = 100 * time.Millisecond
	retryPause  = time.Second
	callTimeout = 10 * time.Second
)

// KeeperConfig describes a Keeper.
type KeeperConfig struct {
	Client    *kube.Client
	Clientset kubernetes.Interface
	Namespace string
	Secret    string
	Service   string
	// Configuration names the MutatingWebhookConfiguration.
	Configuration string
	Lifetime      time.Duration
	Log           *slog.Logger
}

// Keeper issues and rotates the certificate, and keeps the caBundle right.
// Every replica runs one. They need no leader, since each write names the
// version that it read and the loser of a race adopts the winner's result.
type Keeper struct {
	config  KeeperConfig
	serving atomic.Pointer[tls.Certificate]
	// failure is why there is no certificate yet.
	failure atomic.Pointer[error]
	// trusted is the newest CA in the caBundle, and trustedAt when it was first
	// seen there. They belong to Run.
	trusted   []byte
	trustedAt time.Time
}

// NewKeeper returns a Keeper that has no certificate until Run is called.
func NewKeeper(config KeeperConfig) *Keeper {
	k := &Keeper{config: config}
	k.failure.Store(new(errors.New("it is being issued")))
	return k
}

// Current returns the certificate to serve, or nil.
func (k *Keeper) Current() *tls.Certificate { return k.serving.Load() }

// Ready is nil once there is a certificate that the caBundle trusts.
func (k *Keeper) Ready() error {
	if k.Current() == nil {
		return fmt.Errorf("no certificate yet: %w", *k.failure.Load())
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
		time.Sleep(minPause)
		pause.For(ctx, rest, changed)
	}
}

func (k *Keeper) queries() []kube.Query {
	return []kube.Query{{
		Resource:  kube.Resource{Version: "v1", Plural: "secrets"},
		Namespace: k.config.Namespace, FieldSelector: "metadata.name=" + k.config.Secret,
	}, {
		Resource:      kube.Resource{Group: admissionv1.GroupName, Version: "v1", Plural: "mutatingwebhookconfigurations"},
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
	configuration, err := k.config.Clientset.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx, k.config.Configuration, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		configuration = &admissionv1.MutatingWebhookConfiguration{}
	} else if err != nil {
		return 0, err
	}
	hosts := k.hosts(configuration)
	state, err := k.store(ctx, hosts)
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

// hosts lists every name by which the API server may call.
func (k *Keeper) hosts(configuration *admissionv1.MutatingWebhookConfiguration) []string {
	hosts := []string{k.config.Service + "." + k.config.Namespace + ".svc"}
	for _, webhook := range configuration.Webhooks {
		if target := webhook.ClientConfig.URL; target != nil {
			if parsed, err := url.Parse(*target); err == nil {
				hosts = append(hosts, parsed.Hostname())
			}
		}
	}
	return hosts
}

func (k *Keeper) store(ctx context.Context, hosts []string) (stored, error) {
	secrets := k.config.Clientset.CoreV1().Secrets(k.config.Namespace)
	secret, err := secrets.Get(ctx, k.config.Secret, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		secret = &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: k.config.Secret}}
	} else if err != nil {
		return stored{}, err
	}
	state, err := renew(secret.Data, k.Current(), hosts, time.Now(), k.config.Lifetime)
	if err != nil || maps.EqualFunc(state.data, secret.Data, bytes.Equal) {
		return state, err
	}
	secret.Data = state.data
	if !missing {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	} else if _, err = secrets.Create(ctx, secret, metav1.CreateOptions{}); err != nil {
		err = fmt.Errorf("the Secret %s/%s is missing; create it with no data: %w", k.config.Namespace, k.config.Secret, err)
	}
	return state, err
}

// publish patches, so that fields which this release does not know survive.
func (k *Keeper) publish(ctx context.Context, configuration *admissionv1.MutatingWebhookConfiguration, bundle []byte) error {
	type entry struct {
		Name         string `json:"name"`
		ClientConfig struct {
			CABundle []byte `json:"caBundle"`
		} `json:"clientConfig"`
	}
	var patch struct {
		Metadata kube.Meta `json:"metadata"`
		Webhooks []entry   `json:"webhooks"`
	}
	patch.Metadata.ResourceVersion = configuration.ResourceVersion
	wrong := false
	for _, webhook := range configuration.Webhooks {
		wrong = wrong || !bytes.Equal(webhook.ClientConfig.CABundle, bundle)
		e := entry{Name: webhook.Name}
		e.ClientConfig.CABundle = bundle
		patch.Webhooks = append(patch.Webhooks, e)
	}
	if !wrong {
		return nil
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return err
	}
	_, err = k.config.Clientset.AdmissionregistrationV1().MutatingWebhookConfigurations().
		Patch(ctx, configuration.Name, types.StrategicMergePatchType, data, metav1.PatchOptions{})
	if err == nil {
		k.config.Log.Info("wrote the caBundle", "configuration", configuration.Name)
	}
	return err
}
