package kube

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Presence is what a cache can say about a key.
type Presence uint8

// A cache that has not listed yet says Unknown, never Absent.
const (
	Unknown Presence = iota
	Absent
	Present
)

// CacheConfig describes a cache that decodes objects as W and keeps them as V.
type CacheConfig[W Object, V comparable] struct {
	Client *Client
	Query  Query
	Log    *slog.Logger
	// Keep reduces an object to what is worth holding. False treats it as absent.
	Keep func(*W) (V, bool)
	// OnChange, if set, is called with no lock held after a key appears, goes or gets
	// another value, and after a tracked key becomes known or unknown.
	// Calls may overlap, so read the value with Get.
	OnChange func(Key)
	// ListUpTo, if above zero, is the largest collection that is listed. Of a
	// larger one the cache holds only tracked keys, each read on its own.
	ListUpTo int64
	// Optional marks a CRD that may not be installed, so that its absence is not a warning.
	Optional bool
}

// Watch is the health of a Cache, whatever it holds.
type Watch interface {
	Resource() Resource
	Synced() <-chan struct{}
	Stale() time.Duration
}

// Cache follows a collection through a client-go reflector.
type Cache[V comparable] struct {
	source     source[V]
	resource   Resource
	log        *slog.Logger
	onChange   func(Key)
	optional   bool
	synced     chan struct{}
	markSynced func()

	mu     sync.RWMutex
	values map[Key]V
	// tracked holds the keys of Track, true where values has the answer. Guarded by mu.
	tracked map[Key]bool
	// whole is set when values holds the entire collection. Guarded by mu.
	whole bool
	// lostAt is when the watch was last open, and zero while it is. Guarded by mu.
	lostAt time.Time
	// err is why it is not open. Guarded by mu.
	err error
}

// NewCache returns an empty cache that fills once Run is called.
func NewCache[W Object, V comparable](config CacheConfig[W, V]) *Cache[V] {
	cache := &Cache[V]{
		source:   typedSource[W, V]{config},
		resource: config.Query.Resource,
		log:      config.Log,
		onChange: config.OnChange,
		optional: config.Optional,
		synced:   make(chan struct{}),
		values:   map[Key]V{},
		tracked:  map[Key]bool{},
		lostAt:   time.Now(),
	}
	cache.markSynced = sync.OnceFunc(func() { close(cache.synced) })
	if cache.onChange == nil {
		cache.onChange = func(Key) {}
	}
	return cache
}

// Get answers from memory.
func (c *Cache[V]) Get(key Key) (V, Presence) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	value, ok := c.values[key]
	switch {
	case ok:
		return value, Present
	case c.knows(key):
		return value, Absent
	}
	return value, Unknown
}

// All yields what the cache holds. The loop's body must not call the cache.
func (c *Cache[V]) All(yield func(Key, V) bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for key, value := range c.values {
		if !yield(key, value) {
			return
		}
	}
}

// Track keeps a key current, even in a collection too large to list, until Untrack.
func (c *Cache[V]) Track(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.tracked[key]; !ok {
		c.tracked[key] = false
	}
}

// Untrack undoes Track.
func (c *Cache[V]) Untrack(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.tracked, key)
	if !c.whole {
		delete(c.values, key)
	}
}

// Fill reads a tracked key from the API server if Get does not know it.
func (c *Cache[V]) Fill(ctx context.Context, key Key) error {
	if _, presence := c.Get(key); presence != Unknown {
		return nil
	}
	// With no CRD or no right to it, every pod would ask again in vain.
	if err := c.Err(); apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return err
	}
	read, err := c.source.Get(ctx, key)
	if err != nil {
		return err
	}
	c.mu.Lock()
	// An event that came during the read wins: the watch delivers whatever follows it.
	known, tracked := c.tracked[key]
	changed := tracked && !known && !c.whole && c.put(read)
	c.mu.Unlock()
	if changed {
		c.onChange(key)
	}
	return nil
}

// put reports whether Get now has another answer for the key. The caller holds mu.
func (c *Cache[V]) put(next *item[V]) bool {
	key := next.meta.Key()
	wasKnown := c.knows(key)
	if _, tracked := c.tracked[key]; tracked {
		c.tracked[key] = true
	} else if !c.whole {
		return false
	}
	before, had := c.values[key]
	if next.present {
		c.values[key] = next.value
	} else {
		delete(c.values, key)
	}
	return !wasKnown || had != next.present || had && before != next.value
}

// knows reports whether a key that is not in values is absent. The caller holds mu.
func (c *Cache[V]) knows(key Key) bool { return c.whole || c.tracked[key] }

// replace takes in a listing. One with no version and no values makes every key unknown.
func (c *Cache[V]) replace(next listing[V]) {
	c.mu.Lock()
	changed := map[Key]bool{}
	for key, value := range next.values {
		if _, tracked := c.tracked[key]; !tracked && !next.whole {
			delete(next.values, key)
		} else if before, had := c.values[key]; !had || before != value {
			changed[key] = true
		}
	}
	for key := range c.values {
		if _, kept := next.values[key]; !kept {
			changed[key] = true
		}
	}
	for key := range c.tracked {
		known := next.whole || slices.Contains(next.read, key)
		if known != c.knows(key) {
			changed[key] = true
		}
		c.tracked[key] = known
	}
	c.values, c.whole = next.values, next.whole
	c.mu.Unlock()
	if next.version != "" {
		c.markSynced()
	}
	for key := range changed {
		c.onChange(key)
	}
}

// Synced is closed after the first listing.
func (c *Cache[V]) Synced() <-chan struct{} { return c.synced }

// Resource returns what the cache follows.
func (c *Cache[V]) Resource() Resource { return c.resource }

// Stale returns how long the watch has been down, and zero while it is open.
func (c *Cache[V]) Stale() time.Duration {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.lostAt.IsZero() {
		return 0
	}
	return time.Since(c.lostAt)
}

// Err returns why the watch is down. A CRD that is not installed gives a not-found error.
func (c *Cache[V]) Err() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.err
}

// observe records the outcome of a call, and logs only the start and the end of a failure.
func (c *Cache[V]) observe(ctx context.Context, err error) {
	if ctx.Err() != nil || errors.Is(err, context.Canceled) || apierrors.IsResourceExpired(err) {
		return
	}
	c.mu.Lock()
	before := c.err
	c.err = err
	if err == nil {
		c.lostAt = time.Time{}
	}
	c.mu.Unlock()
	// A collection whose CRD is gone is not empty: nothing can be known about it.
	if apierrors.IsNotFound(err) {
		c.replace(listing[V]{values: map[Key]V{}})
	}
	switch {
	case err == nil && before != nil:
		c.log.Info("watching", "resource", c.resource.String())
	case err == nil || before != nil:
	case c.optional && apierrors.IsNotFound(err):
		c.log.Debug("waiting for a CRD", "resource", c.resource.String())
	default:
		c.log.Warn("cannot watch; retrying", "resource", c.resource.String(), "error", err)
	}
}

func (c *Cache[V]) watchClosed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lostAt.IsZero() {
		c.lostAt = time.Now()
	}
}
