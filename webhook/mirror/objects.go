package mirror

import (
	"context"
	"encoding/json"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
)

const apiPath = "/apis/" + association.APIVersion

// Cluster is how the leader reaches the API server.
type Cluster struct {
	Client *kube.Client
	// REST makes the writes that Client does not offer.
	REST rest.Interface
	Log  *slog.Logger
}

// Stored implements Objects on the API server.
type Stored struct {
	*kube.Cache[association.MirroredSpec]
	cluster Cluster
}

// NewStored returns a collection for one term.
func NewStored(cluster Cluster) *Stored {
	return &Stored{cluster: cluster, Cache: kube.NewCache(kube.CacheConfig[association.MirroredObject, association.MirroredSpec]{
		Client: cluster.Client, Log: cluster.Log, Optional: true,
		Query: kube.Query{Resource: association.MirroredResource()},
		Keep: func(o *association.MirroredObject) (association.MirroredSpec, bool) {
			// Specs are compared with ==, which tells time zones apart.
			spec := o.Spec
			spec.CreatedAt, spec.ModifiedAt, spec.ExpiresAt = spec.CreatedAt.UTC(), spec.ModifiedAt.UTC(), spec.ExpiresAt.UTC()
			return spec, o.Metadata.Name == association.MirroredName(o.Account())
		},
	})}
}

// Put creates the account's object or replaces its spec.
func (s *Stored) Put(ctx context.Context, spec association.MirroredSpec) error {
	key, resource := association.MirroredKey(accountOf(spec)), association.MirroredResource()
	if _, presence := s.Get(key); presence != kube.Present {
		err := kube.Create(ctx, s.cluster.Client, resource, association.MirroredObject{
			TypeMeta: metav1.TypeMeta{APIVersion: association.APIVersion, Kind: association.MirroredKind},
			Metadata: association.Metadata{Meta: kube.Meta{Name: key.Name}},
			Spec:     spec,
		})
		if !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	patch, err := json.Marshal([]struct {
		Op    string                   `json:"op"`
		Path  string                   `json:"path"`
		Value association.MirroredSpec `json:"value"`
	}{{"replace", "/spec", spec}})
	if err != nil {
		return err
	}
	return s.cluster.REST.Patch(types.JSONPatchType).AbsPath(apiPath, resource.Plural, key.Name).Body(patch).Do(ctx).Error()
}

// Delete removes the account's object, if there is one.
func (s *Stored) Delete(ctx context.Context, account association.Account) error {
	err := s.cluster.REST.Delete().AbsPath(apiPath, association.MirroredResource().Plural, association.MirroredName(account)).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Nodes reads a page of one, which tells the size of the rest.
func (s *Stored) Nodes(ctx context.Context) (int, error) {
	data, err := s.cluster.REST.Get().AbsPath("/api/v1/nodes").Param("limit", "1").Timeout(callTimeout).DoRaw(ctx)
	if err != nil {
		return 0, err
	}
	var page struct {
		Metadata struct {
			Remaining int `json:"remainingItemCount"`
		} `json:"metadata"`
	}
	err = json.Unmarshal(data, &page)
	return 1 + page.Metadata.Remaining, err
}
