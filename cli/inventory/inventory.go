// Package inventory reads all pods, service accounts and associations at once, for status, list and migrate.
package inventory

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
)

// Inventory is the cluster, or one namespace, as it was read.
type Inventory struct {
	Now     time.Time
	Install *cluster.Install
	// Pods holds those that have not finished.
	Pods      cluster.Read[[]*Pod]
	namespace string

	Associations cluster.Associations
	Accounts     map[association.Account]*corev1.ServiceAccount
	Namespaces   map[string]*corev1.Namespace
	// FactsErr is why the three above may lack something.
	FactsErr error
}

// Pod keeps the little that is needed, so that memory does not follow the objects' size.
type Pod struct {
	*wiring.Pod
	UID            types.UID
	Workload, Node string
}

// Account returns the pod's service account.
func (p *Pod) Account() association.Account {
	return association.Account{Namespace: p.Namespace, Name: p.ServiceAccount}
}

// Read makes all its requests at once. An empty namespace means all. Then, if not nil, runs beside them once the install is known.
func Read(ctx context.Context, c *cluster.Client, namespace string, then func(*cluster.Install)) *Inventory {
	v := &Inventory{Now: time.Now(), namespace: namespace, Accounts: map[association.Account]*corev1.ServiceAccount{}, Namespaces: map[string]*corev1.Namespace{}}
	var associationsErr, accountsErr, namespacesErr error
	var reads sync.WaitGroup
	reads.Go(func() { v.Pods = cluster.Result(readPods(ctx, c, namespace)) })
	reads.Go(func() { v.Associations, associationsErr = c.Associations(ctx) })
	reads.Go(func() {
		accountsErr = cluster.Each(ctx, c, cluster.Query{Resource: "serviceaccounts", Namespace: namespace}, func(account *corev1.ServiceAccount) {
			v.Accounts[association.Account{Namespace: account.Namespace, Name: account.Name}] = account
		})
	})
	reads.Go(func() { namespacesErr = v.readNamespaces(ctx, c, namespace) })
	if v.Install = c.Install(ctx); then != nil {
		then(v.Install)
	}
	reads.Wait()
	v.FactsErr = errors.Join(associationsErr, accountsErr, namespacesErr, v.Install.RolesErr)
	return v
}

// Set returns a service account's associations.
func (v *Inventory) Set(name association.Account) association.Set {
	return v.Associations.Of(name, false, v.Now)
}

// SetOf returns a pod's associations, which lack most patterns on the host network.
func (v *Inventory) SetOf(p *Pod) association.Set {
	return v.Associations.Of(p.Account(), p.HostNetwork, v.Now)
}

// FactsOf returns what admission would know about a pod.
func (v *Inventory) FactsOf(p *Pod) wiring.Facts {
	return v.Install.Facts(p.Account(), v.Accounts[p.Account()], v.Namespaces[p.Namespace], v.SetOf(p))
}

// Facts returns what admission would know about a service account.
func (v *Inventory) Facts(name association.Account) wiring.Facts {
	return v.Install.Facts(name, v.Accounts[name], v.Namespaces[name.Namespace], v.Set(name))
}

// IRSARole returns the role that an annotation or the AWS webhook's ConfigMap gives a service account, or "".
func (v *Inventory) IRSARole(name association.Account) string {
	if v.Accounts[name] == nil {
		return ""
	}
	facts := v.Facts(name)
	return cmp.Or(facts.Account.Role, facts.Mapped.RoleARN)
}

// AllAccounts returns the service accounts that exist or have an association, sorted.
func (v *Inventory) AllAccounts() []association.Account {
	all := slices.Concat(slices.Collect(maps.Keys(v.Accounts)), slices.Collect(maps.Keys(v.Associations.Mirrored)), slices.Collect(maps.Keys(v.Associations.Declared)))
	all = slices.DeleteFunc(all, func(a association.Account) bool { return v.namespace != "" && a.Namespace != v.namespace })
	slices.SortFunc(all, func(a, b association.Account) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return slices.Compact(all)
}

func readPods(ctx context.Context, c *cluster.Client, namespace string) (pods []*Pod, err error) {
	var views errgroup.Group
	views.SetLimit(runtime.GOMAXPROCS(0))
	err = cluster.Each(ctx, c, cluster.Query{Resource: "pods", Namespace: namespace, Fields: []string{cluster.Unfinished}}, func(p *corev1.Pod) {
		pod := &Pod{UID: p.UID, Workload: cluster.Workload(p), Node: p.Spec.NodeName}
		pods = append(pods, pod)
		views.Go(func() (err error) {
			pod.Pod, err = cluster.View(p)
			return err
		})
	})
	if viewErr := views.Wait(); viewErr != nil {
		return nil, viewErr
	}
	return pods, err
}

func (v *Inventory) readNamespaces(ctx context.Context, c *cluster.Client, only string) (err error) {
	if only != "" {
		v.Namespaces[only], err = cluster.Get[corev1.Namespace](ctx, c, "namespaces", "", only)
		if err == nil && v.Namespaces[only] == nil {
			err = errors.New("there is no namespace " + only)
		}
		return err
	}
	return cluster.Each(ctx, c, cluster.Query{Resource: "namespaces"}, func(namespace *corev1.Namespace) { v.Namespaces[namespace.Name] = namespace })
}
