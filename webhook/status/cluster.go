package status

import (
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/webhook/facts"
)

// patterned is like declared for a ClusterAssociation.
type patterned struct {
	declared
	accounts int
}

func keepPatterned(o *association.ClusterObject) (patterned, bool) {
	return patterned{newDeclared(o.Metadata, o.Spec.Policy, o.Status.Conditions), o.Status.ServiceAccounts}, true
}

// coverage is what one ClusterAssociation does for the cluster's service accounts.
type coverage struct {
	accounts int
	// refused is the first account, by name, whose filled-in spec AWS would refuse, and why.
	refused, why string
}

func cover(store *facts.Store) map[string]coverage {
	all := map[string]coverage{}
	for _, account := range store.Accounts() {
		known := store.Get(account, false)
		if known.Pattern == "" || known.Sources().Winner() != association.Declared {
			continue
		}
		c := all[known.Pattern]
		c.accounts++
		if err := known.Declaration.Check(); err != nil && (c.refused == "" || account.String() < c.refused) {
			c.refused, c.why = account.String(), err.Error()
		}
		all[known.Pattern] = c
	}
	return all
}

// patternUpdates yields the status of each ClusterAssociation that has another one.
func patternUpdates(cache *kube.Cache[patterned], store *facts.Store) (updates []update) {
	objects := maps.Collect(cache.All)
	if len(objects) == 0 || store.Ready() != nil {
		return nil
	}
	covered := cover(store)
	for key, p := range objects {
		c := covered[key.Name]
		ready := p.next(metav1.ConditionTrue, "Accepted", "New pods of the service accounts that it covers are wired. The role's trust policy decides whether they get it.")
		if !p.validPolicy {
			ready = p.invalidPolicy()
		} else if c.refused != "" {
			ready = p.next(metav1.ConditionFalse, "InvalidName", "AWS will refuse it for the service account "+c.refused+": "+c.why+".")
		}
		if ready != p.ready || c.accounts != p.accounts {
			status, _ := json.Marshal(association.ClusterStatus{ServiceAccounts: c.accounts, Conditions: []metav1.Condition{ready}}) // It always encodes.
			updates = append(updates, update{association.ClusterResource(), key, p.version, status})
		}
	}
	return updates
}
