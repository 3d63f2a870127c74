// Package association holds the association types and the watcher that the
// agent and the webhook share.
package association

import (
	"cmp"
	"time"
)

// Account names a service account.
type Account struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (a Account) String() string { return a.Namespace + "/" + a.Name }

// Origin says where an association comes from.
type Origin string

const (
	// EKS is an association that the EKS API lists.
	EKS Origin = "EKS"
	// Expected is an ACK or Crossplane object that EKS does not list yet.
	Expected Origin = "Expected"
	// Declared is an Association or ClusterAssociation object, exchanged through STS.
	Declared Origin = "Declared"
)

// ExpectedFor is how long an Expected association counts.
const ExpectedFor = 10 * time.Minute

// Association ties an account to a role, whatever its origin. The zero value is none.
type Association struct {
	Origin Origin
	// ID is the EKS association's id.
	ID string
	// Spec's RoleARN is empty for an EKS association that the mirror has not described yet.
	Spec Spec
	// Source names the object behind an Expected association, or the ClusterAssociation behind a Declared one.
	Source string
	// ChangedAt is when it was created or last modified, as far as its object tells.
	ChangedAt time.Time
	// Modified is set on an EKS association that was updated after its creation.
	Modified bool
	// ExpiresAt is when an Expected association stops counting.
	ExpiresAt time.Time
}

// Exists reports whether there is an association.
func (a *Association) Exists() bool { return a.Origin != "" }

// Role returns the role that the pod ends up with.
func (a *Association) Role() string { return cmp.Or(a.Spec.TargetRoleARN, a.Spec.RoleARN) }

// Set is all that is known about one account's associations.
type Set struct {
	// Mirrored has origin EKS or Expected.
	Mirrored Association
	Declared Association
	// These are false while the watcher cannot tell. A missing association then means unknown, not none.
	MirroredKnown, DeclaredKnown bool
}

// Any reports whether the account has an association of either kind.
func (s *Set) Any() bool { return s.Mirrored.Exists() || s.Declared.Exists() }

// NewSet builds a Set from objects that were read directly. Nil means that there is none.
func NewSet(mirrored *MirroredObject, declared *DeclaredObject, now time.Time) Set {
	set := Set{MirroredKnown: true, DeclaredKnown: true}
	if mirrored != nil {
		set.Mirrored = mirrored.Association().at(now)
	}
	if declared != nil {
		set.Declared = declared.Association()
	}
	return set
}

// at returns none in place of an Expected association that has lapsed.
func (a Association) at(now time.Time) Association {
	if a.Origin == Expected && !now.Before(a.ExpiresAt) {
		return Association{}
	}
	return a
}
