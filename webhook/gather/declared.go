package gather

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// DeclaredSource reads Association objects past every cache.
type DeclaredSource struct {
	lookup.APIServer
	Client *kube.Client
}

type named struct {
	Metadata kube.Meta `json:"metadata"`
}

func (o named) Identity() kube.Meta { return o.Metadata }

// List implements lookup.Source.
func (s DeclaredSource) List(ctx context.Context, scope names.Scope, token string) (lookup.Page, error) {
	query := kube.Query{Resource: association.DeclaredResource(), Namespace: scope.Namespace, MetadataOnly: true}
	if scope.Name != "" {
		query.FieldSelector = "metadata.name=" + scope.Name
	}
	var page lookup.Page
	meta, err := kube.ListPage(ctx, s.Client, query, lookup.PageSize, token, func(o *named) {
		page.Entries = append(page.Entries, lookup.Entry{Account: association.Account(o.Metadata.Key())})
	})
	if apierrors.IsNotFound(err) {
		// The CRD is not installed.
		return lookup.Page{}, nil
	}
	page.Next = meta.Continue
	return page, err
}
