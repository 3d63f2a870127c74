package mirror

import (
	"context"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/webhook/notify"
)

// Stored implements Objects on the API server.
type Stored struct {
	*kube.Cache[association.MirroredSpec]
	client  *kube.Client
	changes notify.Hub[kube.Key]
}

// NewStored returns a collection for one term.
func NewStored(client *kube.Client, log *slog.Logger) *Stored {
	s := &Stored{client: client}
	s.Cache = kube.NewCache(kube.CacheConfig[association.MirroredObject, association.MirroredSpec]{
		Client: client, Log: log, Optional: true, OnChange: s.changes.Publish,
		Query: kube.Query{Resource: association.MirroredResource()},
		Keep: func(o *association.MirroredObject) (association.MirroredSpec, bool) {
			// Specs are compared with ==, which tells time zones apart.
			spec := o.Spec
			spec.CreatedAt, spec.ModifiedAt, spec.ExpiresAt = spec.CreatedAt.UTC(), spec.ModifiedAt.UTC(), spec.ExpiresAt.UTC()
			return spec, o.Metadata.Name == association.MirroredName(o.Account())
		},
	})
	return s
}

// Changes names each object that has changed, by whoever's hand.
func (s *Stored) Changes() *notify.Hub[kube.Key] { return &s.changes }

// Put creates the account's object or replaces its spec.
func (s *Stored) Put(ctx context.Context, spec association.MirroredSpec) error {
	key, resource := association.MirroredKey(accountOf(spec)), association.MirroredResource()
	if _, presence := s.Get(key); presence != kube.Present {
		err := kube.Create(ctx, s.client, resource, association.MirroredObject{
			TypeMeta: metav1.TypeMeta{APIVersion: association.APIVersion, Kind: association.MirroredKind},
			Metadata: association.Metadata{Meta: kube.Meta{Name: key.Name}},
			Spec:     spec,
		})
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return kube.Patch(ctx, s.client, kube.Target{Resource: resource, Key: key}, types.JSONPatchType, []struct {
		Op    string                   `json:"op"`
		Path  string                   `json:"path"`
		Value association.MirroredSpec `json:"value"`
	}{{"replace", "/spec", spec}})
}

// Delete removes the account's object, if there is one.
func (s *Stored) Delete(ctx context.Context, account association.Account) error {
	err := s.client.Delete(ctx, association.MirroredResource(), association.MirroredKey(account))
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
