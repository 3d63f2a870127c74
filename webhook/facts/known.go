package facts

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

// Known is what the caches hold about one service account, and how sure they are.
type Known struct {
	wiring.Facts
	AccountIs, NamespaceIs kube.Presence
	// CreatedAt is the service account's.
	CreatedAt time.Time
	// Mirrored means that the mirror is the only source that gives the account an EKS association.
	Mirrored bool
	// Pattern names the ClusterAssociation behind the Declared association, if any.
	Pattern string
	// Unselected means that the API server does not send the namespace's pods to the webhook.
	Unselected bool
}

// Get answers from memory, for a pod of the account that is or is not on the host network.
func (s *Store) Get(name association.Account, hostNetwork bool) Known {
	set := s.associations.Get(name, hostNetwork)
	k := Known{Facts: wiring.NewFacts(&set), Pattern: set.Declared.Source}
	listed := s.config.Identities.Has(name)
	k.Mirrored, k.EKS = k.EKS && !listed, k.EKS || listed
	if !k.Expected && s.config.Expected != nil {
		_, k.Expected = s.config.Expected.Get(name)
	}
	k.Mapped = s.roles.Load().Find(name.Namespace, name.Name)
	k.setAccount(s.accounts.Get(kube.Key(name)))
	k.setNamespace(s.namespaces.Get(kube.Key{Name: name.Namespace}))
	return k
}

func (k *Known) setAccount(a account, presence kube.Presence) {
	k.AccountIs, k.CreatedAt = presence, time.Unix(a.createdAt, 0)
	if a.says != nil {
		k.Account = *a.says
	}
}

func (k *Known) setNamespace(n namespace, presence kube.Presence) {
	k.NamespaceIs, k.Namespace, k.NamespaceRepair, k.Unselected = presence, n.lateBinding, n.repair, n.unselected
}

// ReadAccount completes k from the API server.
func (s *Store) ReadAccount(ctx context.Context, name association.Account, k *Known) error {
	o, err := kube.Get[object](ctx, s.config.Client, s.accounts.Resource(), kube.Key(name))
	if err == nil {
		read, _ := s.keepAccount(o)
		k.setAccount(read, kube.Present)
	}
	return err
}

// ReadNamespace completes k from the API server.
func (s *Store) ReadNamespace(ctx context.Context, name association.Account, k *Known) error {
	o, err := kube.Get[object](ctx, s.config.Client, s.namespaces.Resource(), kube.Key{Name: name.Namespace})
	if err == nil {
		read, _ := s.keepNamespace(o)
		k.setNamespace(read, kube.Present)
	}
	return err
}

// ReadDeclared replaces what k says about the account's Association with what the API server has.
func (s *Store) ReadDeclared(ctx context.Context, name association.Account, k *Known) error {
	o, err := kube.Get[association.DeclaredObject](ctx, s.config.Client, association.DeclaredResource(), kube.Key(name))
	if err == nil {
		k.Declared, k.Declaration = true, o.Spec
	} else if apierrors.IsNotFound(err) && k.Pattern == "" {
		k.Declared, k.Declaration = false, association.Spec{}
	}
	return err
}
