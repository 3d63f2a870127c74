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
}

// Associations lists both kinds in the whole cluster. After an error it holds what could be read.
func (c *Client) Associations(ctx context.Context) (Associations, error) {
	var mirrored Read[[]*association.MirroredObject]
	var reads sync.WaitGroup
	reads.Go(func() {
		mirrored = Result(ListNarrow[association.MirroredObject](ctx, c, kube.Query{Resource: association.MirroredResource()}))
	})
	declared, err := ListNarrow[association.DeclaredObject](ctx, c, kube.Query{Resource: association.DeclaredResource()})
	reads.Wait()

	all := Associations{map[association.Account]*association.MirroredObject{}, map[association.Account]*association.DeclaredObject{}}
	for _, object := range mirrored.Value {
		all.Mirrored[object.Account()] = object
	}
	for _, object := range declared {
		all.Declared[association.Account{Namespace: object.Metadata.Namespace, Name: object.Metadata.Name}] = object
	}
	return all, errors.Join(mirrored.Err, err)
}

// Of returns one account's associations.
func (a Associations) Of(account association.Account, now time.Time) association.Set {
	return association.NewSet(a.Mirrored[account], a.Declared[account], now)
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
