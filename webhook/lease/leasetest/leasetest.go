// Package leasetest holds a Lease in memory, for tests in simulated time.
package leasetest

import (
	"context"
	"errors"
	"maps"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podcreds.io/podcreds/webhook/lease"
)

// Store implements lease.Store. The zero value holds no Lease.
type Store struct {
	mu     sync.Mutex
	stored lease.Lease
}

// Read implements lease.Store.
func (s *Store) Read(context.Context) (*lease.Lease, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	read := s.stored
	read.Metadata.Annotations = maps.Clone(read.Metadata.Annotations)
	return &read, nil
}

// Write implements lease.Store.
func (s *Store) Write(_ context.Context, l *lease.Lease) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.Metadata.ResourceVersion != s.stored.Metadata.ResourceVersion {
		return apierrors.NewConflict(schema.GroupResource{}, l.Metadata.Name, errors.New("it has changed"))
	}
	l.Metadata.ResourceVersion += "1"
	s.stored = *l
	s.stored.Metadata.Annotations = maps.Clone(l.Metadata.Annotations)
	return nil
}
