// Package watches follows the cluster's pods and nodes for one term of leadership.
// The mirror, repair and the removal of start-up taints share it.
package watches

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/notify"
)

// PodResource is the collection of pods.
func PodResource() kube.Resource { return kube.Resource{Version: "v1", Plural: "pods"} }

// Config describes Watches.
type Config struct {
	Client   *kube.Client
	Settings *wiring.Settings
	// Namespace holds podcreds' own pods.
	Namespace string
	// OnNewPod is called when a pod appears that was created later than any before it.
	OnNewPod func()
	Log      *slog.Logger
}

// Watches is safe for concurrent use.
type Watches struct {
	Pods                    *kube.Cache[Pod]
	Nodes                   *kube.Cache[Node]
	PodChanges, NodeChanges notify.Hub[kube.Key]

	config Config
	// newest is the latest creation time that was seen. It belongs to the watch on pods.
	newest int64

	mu sync.Mutex
	// inUse is nil after a wired pod has come or gone. Guarded by mu.
	inUse map[association.Account]bool
}

// New returns watches that know nothing until Run is called.
func New(config Config) *Watches {
	w := &Watches{config: config, newest: time.Now().Add(-time.Minute).Unix()}
	w.Pods = kube.NewCache(kube.CacheConfig[podObject, Pod]{
		Client: config.Client, Log: config.Log, Keep: w.keepPod, OnChange: w.podChanged,
		Query: kube.Query{Resource: PodResource(), FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"},
	})
	w.Nodes = kube.NewCache(kube.CacheConfig[nodeObject, Node]{
		Client: config.Client, Log: config.Log, Keep: keepNode, OnChange: w.NodeChanges.Publish,
		Query: kube.Query{Resource: kube.Resource{Version: "v1", Plural: "nodes"}},
	})
	return w
}

// Run watches until ctx ends.
func (w *Watches) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { w.Nodes.Run(ctx) })
	w.Pods.Run(ctx)
	running.Wait()
}

// Await returns once both collections have been listed, and reports whether ctx is still alive.
func (w *Watches) Await(ctx context.Context) bool {
	for _, synced := range []<-chan struct{}{w.Pods.Synced(), w.Nodes.Synced()} {
		select {
		case <-synced:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (w *Watches) podChanged(key kube.Key) {
	pod, _ := w.Pods.Get(key)
	if !pod.Unwired {
		w.mu.Lock()
		w.inUse = nil
		w.mu.Unlock()
	}
	if pod.Created > w.newest {
		w.newest = pod.Created
		w.config.OnNewPod()
	}
	w.PodChanges.Publish(key)
}

// InUse returns the accounts that have a wired pod. The caller must not change the map.
func (w *Watches) InUse() map[association.Account]bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inUse == nil {
		w.inUse = map[association.Account]bool{}
		for _, pod := range w.Pods.All {
			if !pod.Unwired {
				w.inUse[pod.Template.Value().Account] = true
			}
		}
	}
	return w.inUse
}

// NodeCount reports false until the nodes have been listed.
func (w *Watches) NodeCount() (count int, known bool) {
	for range w.Nodes.All {
		count++
	}
	_, presence := w.Nodes.Get(kube.Key{})
	return count, presence != kube.Unknown
}

// ReadPod reads a pod past the cache, with its resource version.
func (w *Watches) ReadPod(ctx context.Context, key kube.Key) (pod Pod, version string, err error) {
	object, err := kube.Get[podObject](ctx, w.config.Client, PodResource(), key)
	if err != nil {
		return Pod{}, "", err
	}
	pod, _ = w.keepPod(object)
	return pod, object.Identity().ResourceVersion, nil
}
