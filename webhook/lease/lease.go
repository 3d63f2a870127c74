// Package lease reads and writes the Leases that hold the election and repair's ledger.
package lease

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/kube"
)

func resource() kube.Resource {
	return kube.Resource{Group: "coordination.k8s.io", Version: "v1", Plural: "leases"}
}

// Lease keeps all metadata, so that an update loses nothing of anyone else's.
type Lease struct {
	metav1.TypeMeta
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     Spec              `json:"spec"`
}

// Spec is empty for a Lease that nobody holds.
type Spec struct {
	HolderIdentity       string           `json:"holderIdentity,omitempty"`
	LeaseDurationSeconds int              `json:"leaseDurationSeconds,omitempty"`
	AcquireTime          metav1.MicroTime `json:"acquireTime,omitzero"`
	RenewTime            metav1.MicroTime `json:"renewTime,omitzero"`
	LeaseTransitions     int              `json:"leaseTransitions,omitempty"`
}

// Identity implements kube.Object.
func (l Lease) Identity() kube.Meta {
	return kube.Meta{Name: l.Metadata.Name, Namespace: l.Metadata.Namespace, ResourceVersion: l.Metadata.ResourceVersion}
}

// Store is one Lease.
type Store interface {
	// Read returns an empty Lease, with no version, if there is none.
	Read(ctx context.Context) (*Lease, error)
	// Write fails if the Lease has changed since it was read. Unless it creates the Lease,
	// it sets the new version, so that the next Write needs no Read.
	Write(ctx context.Context, lease *Lease) error
}

// Stored implements Store on the API server.
type Stored struct {
	Client *kube.Client
	Key    kube.Key
}

// Read implements Store.
func (s Stored) Read(ctx context.Context) (*Lease, error) {
	lease, err := kube.Get[Lease](ctx, s.Client, resource(), s.Key)
	if apierrors.IsNotFound(err) {
		return &Lease{
			TypeMeta: metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
			Metadata: metav1.ObjectMeta{Namespace: s.Key.Namespace, Name: s.Key.Name},
		}, nil
	}
	return lease, err
}

// Write implements Store.
func (s Stored) Write(ctx context.Context, lease *Lease) error {
	// Left out, they are kept as stored.
	lease.Metadata.ManagedFields = nil
	if lease.Metadata.ResourceVersion == "" {
		return kube.Create(ctx, s.Client, resource(), *lease)
	}
	stored, err := kube.Update(ctx, s.Client, resource(), *lease)
	if err == nil {
		lease.Metadata.ResourceVersion = stored.Metadata.ResourceVersion
	}
	return err
}
