// Package names checks service account names that come from outside Kubernetes.
package names

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"podcreds.io/podcreds/internal/association"
)

// Valid reports whether a service account could have the name.
func Valid(account association.Account) bool {
	return len(validation.IsDNS1123Label(account.Namespace)) == 0 && len(validation.IsDNS1123Subdomain(account.Name)) == 0
}

// Typed returns the account that a person meant. No name holds a space or a
// capital, so both are forgiven.
func Typed(namespace, name string) (association.Account, bool) {
	clean := func(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
	account := association.Account{Namespace: clean(namespace), Name: clean(name)}
	return account, Valid(account)
}

// Scope is one service account, or with no name all of a namespace's. The zero value is the whole cluster.
type Scope association.Account

// Contains reports whether the account is in the scope.
func (s Scope) Contains(account association.Account) bool {
	return s.Namespace == "" || s.Namespace == account.Namespace && (s.Name == "" || s.Name == account.Name)
}

// Covering returns the three scopes that contain an account.
func Covering(account association.Account) [3]Scope {
	return [3]Scope{Scope(account), {Namespace: account.Namespace}, {}}
}
