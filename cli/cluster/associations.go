package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

// Associations holds association objects by account.
type Associations struct {
	Mirrored map[association.Account]*association.MirroredObject
	Declared map[association.Account]*association.DeclaredObject
	Patterns *association.Patterns
}

// Associations lists every kind in the whole cluster. After an error it holds what could be read.
func (c *Client) Associations(ctx context.Context) (Associations, error) {
	var mirrored Read[[]*association.MirroredObject]
	var patterns Read[*association.Patterns]
	var reads sync.WaitGroup
	reads.Go(func() { patterns = Result(c.Patterns(ctx)) })
	reads.Go(func() {
		mirrored = Result(ListNarrow[association.MirroredObject](ctx, c, kube.Query{Resource: association.MirroredResource()}))
	})
	declared, err := ListNarrow[association.DeclaredObject](ctx, c, kube.Query{Resource: association.DeclaredResource()})
	reads.Wait()

	all := Associations{map[association.Account]*association.MirroredObject{}, map[association.Account]*association.DeclaredObject{}, patterns.Value}
	for _, object := range mirrored.Value {
		all.Mirrored[object.Account()] = object
	}
	for _, object := range declared {
		all.Declared[association.Account{Namespace: object.Metadata.Namespace, Name: object.Metadata.Name}] = object
	}
	return all, errors.Join(mirrored.Err, patterns.Err, err)
}

// Patterns lists the ClusterAssociations. There are none where their CRD is not installed.
func (c *Client) Patterns(ctx context.Context) (*association.Patterns, error) {
	objects, err := ListNarrow[association.ClusterObject](ctx, c, kube.Query{Resource: association.ClusterResource()})
	list := make([]association.Pattern, len(objects))
	for i, object := range objects {
		list[i] = object.Pattern()
	}
	return association.NewPatterns(list), err
}

// Of returns the associations for a pod of one account.
func (a Associations) Of(account association.Account, hostNetwork bool, now time.Time) association.Set {
	set := association.NewSet(a.Mirrored[account], a.Declared[account], now)
	set.Cover(a.Patterns, account, hostNetwork)
	return set
}

// Facts returns what admission would know about an account now. Objects that are missing are nil.
func (i *Install) Facts(name association.Account, account *corev1.ServiceAccount, namespace *corev1.Namespace, set association.Set) wiring.Facts {
	facts := wiring.NewFacts(&set)
	facts.Mapped, facts.EKSUnknown = i.Roles.Find(name.Namespace, name.Name), !set.MirroredKnown || !i.KnowsEKS()
	if account != nil {
		facts.Account = i.Settings.ParseAccount(account.Labels, account.Annotations)
	}
	if namespace != nil {
		facts.SetNamespace(namespace.Labels, namespace.Annotations)
	}
	return facts
}
