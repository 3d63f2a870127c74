package kube

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// Run keeps the cache current until ctx ends, through any failure.
func (c *Cache[V]) Run(ctx context.Context) {
	// observe says once what the reflector would repeat on every try.
	quiet := logr.Discard()
	adapter := &reflected[V]{cache: c}
	cache.NewReflectorWithOptions(adapter, &item[V]{}, adapter, cache.ReflectorOptions{
		Name:   c.resource.String(),
		Logger: &quiet,
		// Up to 16 s with jitter: a whole cluster comes back spread out, and a first install is not kept waiting.
		Backoff: &wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Jitter: 1, Cap: 8 * time.Second, Steps: math.MaxInt32},
	}).RunWithContext(logr.NewContext(ctx, quiet))
}

// item is all that the reflector sees of an object.
type item[V comparable] struct {
	meta    Meta
	value   V
	present bool
}

func (*item[V]) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

func (i *item[V]) DeepCopyObject() runtime.Object { return new(*i) }

func (i *item[V]) GetObjectMeta() metav1.Object {
	return &metav1.ObjectMeta{Name: i.meta.Name, Namespace: i.meta.Namespace, ResourceVersion: i.meta.ResourceVersion}
}

// listing is the result of a list. It goes to Replace directly, so the reflector copies no items.
type listing[V comparable] struct {
	version string
	values  map[Key]V
	// read lists the keys that were read one by one. It is unused when whole.
	read  []Key
	whole bool
}

// reflected presents a Cache as the source and the store of a reflector.
type reflected[V comparable] struct {
	cache *Cache[V]
	// pending passes from List to Replace, which the reflector calls in turn.
	pending listing[V]
}

// IsWatchListSemanticsUnSupported keeps to list-then-watch, which every supported
// Kubernetes version serves alike and which ListUpTo needs.
func (*reflected[V]) IsWatchListSemanticsUnSupported() bool { return true }

func (r *reflected[V]) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	c := r.cache
	tracked := func() []Key {
		c.mu.RLock()
		defer c.mu.RUnlock()
		return slices.Collect(maps.Keys(c.tracked))
	}
	result, err := c.source.List(ctx, options.ResourceVersion, tracked)
	if err != nil {
		c.observe(ctx, err)
		return nil, err
	}
	r.pending = result
	return &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: result.version}}, nil
}

func (r *reflected[V]) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	decoder, err := r.cache.source.Watch(ctx, options, r.cache.watchClosed)
	r.cache.observe(ctx, err)
	if err != nil {
		return nil, err
	}
	return watch.NewStreamWatcherWithLogger(logr.Discard(), decoder, decoder), nil
}

func (r *reflected[V]) List(options metav1.ListOptions) (runtime.Object, error) {
	return r.ListWithContext(context.Background(), options)
}

func (r *reflected[V]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return r.WatchWithContext(context.Background(), options)
}

func (r *reflected[V]) Replace([]any, string) error {
	r.cache.replace(r.pending)
	r.pending = listing[V]{}
	return nil
}

func (r *reflected[V]) Add(object any) error    { return r.apply(object, true) }
func (r *reflected[V]) Update(object any) error { return r.apply(object, true) }
func (r *reflected[V]) Delete(object any) error { return r.apply(object, false) }
func (*reflected[V]) Resync() error             { return nil }

func (r *reflected[V]) apply(object any, exists bool) error {
	// The reflector has checked the type.
	next, _ := object.(*item[V])
	next.present = next.present && exists
	r.cache.mu.Lock()
	changed := r.cache.put(next)
	r.cache.mu.Unlock()
	if changed {
		r.cache.onChange(next.meta.Key())
	}
	return nil
}
