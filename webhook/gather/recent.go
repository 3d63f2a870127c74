package gather

import (
	"maps"
	"sync"
	"time"
)

// recent is a set whose keys lapse. It is safe for concurrent use.
type recent[K comparable] struct {
	lasts time.Duration

	// mu guards the rest.
	mu      sync.Mutex
	since   map[K]time.Time
	sweptAt time.Time
}

func (r *recent[K]) has(key K) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.since[key]) < r.lasts
}

func (r *recent[K]) add(key K, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); now.Sub(r.sweptAt) >= r.lasts {
		r.sweptAt = now
		maps.DeleteFunc(r.since, func(_ K, at time.Time) bool { return now.Sub(at) >= r.lasts })
	}
	if r.since == nil {
		r.since = map[K]time.Time{}
	}
	r.since[key] = since
}
