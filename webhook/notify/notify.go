// Package notify tells the leader's workers what has changed, so that none of them polls.
package notify

import (
	"context"
	"sync"

	"podcreds.io/podcreds/internal/pause"
)

// Hub passes keys to its subscribers. The zero value has none.
type Hub[K comparable] struct {
	mu      sync.Mutex
	inboxes map[*Inbox[K]]bool
}

// Inbox collects each key once, until it is taken.
type Inbox[K comparable] struct {
	hub  *Hub[K]
	wake chan<- struct{}
	// keys is guarded by hub.mu.
	keys map[K]bool
}

// Subscribe collects keys until ctx ends, and signals wake, which has capacity 1, after each.
func (h *Hub[K]) Subscribe(ctx context.Context, wake chan<- struct{}) *Inbox[K] {
	inbox := &Inbox[K]{hub: h, wake: wake}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.inboxes == nil {
		h.inboxes = map[*Inbox[K]]bool{}
	}
	h.inboxes[inbox] = true
	context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.inboxes, inbox)
	})
	return inbox
}

// Publish never blocks.
func (h *Hub[K]) Publish(key K) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for inbox := range h.inboxes {
		if inbox.keys == nil {
			inbox.keys = map[K]bool{}
		}
		inbox.keys[key] = true
		pause.Wake(inbox.wake)
	}
}

// Take returns the keys that were published since the last call.
func (i *Inbox[K]) Take() map[K]bool {
	i.hub.mu.Lock()
	defer i.hub.mu.Unlock()
	keys := i.keys
	i.keys = nil
	return keys
}
