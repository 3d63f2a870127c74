package association

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/kube"
)

// The API group of all kinds. Their schemas are in deploy/chart/crds.
const (
	Group      = "podcreds.io"
	Version    = "v1alpha1"
	APIVersion = Group + "/" + Version

	DeclaredKind = "Association"
	MirroredKind = "MirroredAssociation"
)

// DeclaredResource is the collection of Association objects.
func DeclaredResource() kube.Resource {
	return kube.Resource{Group: Group, Version: Version, Plural: "associations"}
}

// MirroredResource is the collection of MirroredAssociation objects.
func MirroredResource() kube.Resource {
	return kube.Resource{Group: Group, Version: Version, Plural: "mirroredassociations"}
}

// Metadata is the part of an object's metadata that podcreds reads.
type Metadata struct {
	kube.Meta
	UID               string    `json:"uid,omitempty"`
	Generation        int64     `json:"generation,omitempty"`
	CreationTimestamp time.Time `json:"creationTimestamp,omitzero"`
}

// Spec says which role to assume, and how.
type Spec struct {
	RoleARN       string `json:"roleArn,omitempty"`
	TargetRoleARN string `json:"targetRoleArn,omitempty"`
	ExternalID    string `json:"externalId,omitempty"`
	SessionName   string `json:"sessionName,omitempty"`
	// Duration is in Go's notation, such as 1h30m.
	Duration string `json:"duration,omitempty"`
	Policy   string `json:"policy,omitempty"`
}

// Session returns the name of a pod's role session.
func (s *Spec) Session(namespace, pod string) string {
	const longest = 64
	name := namespace + "." + pod
	return cmp.Or(s.SessionName, name[:min(len(name), longest)])
}

// DeclaredObject is an Association. It has the name and namespace of its account.
type DeclaredObject struct {
	metav1.TypeMeta
	Metadata Metadata       `json:"metadata"`
	Spec     Spec           `json:"spec"`
	Status   DeclaredStatus `json:"status,omitzero"`
}

// DeclaredStatus is written by the webhook's leader.
type DeclaredStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Identity implements kube.Object.
func (o DeclaredObject) Identity() kube.Meta { return o.Metadata.Meta }

// Association leaves the status out, so that a status update is no change.
func (o DeclaredObject) Association() Association {
	return Association{Origin: Declared, Spec: o.Spec, ChangedAt: o.Metadata.CreationTimestamp.UTC()}
}

// MirroredObject is a MirroredAssociation. Its name is MirroredName of its account.
type MirroredObject struct {
	metav1.TypeMeta
	Metadata Metadata     `json:"metadata"`
	Spec     MirroredSpec `json:"spec"`
}

// MirroredSpec is the mirror's copy of an EKS or Expected association. Times are whole seconds.
type MirroredSpec struct {
	Namespace      string    `json:"namespace"`
	ServiceAccount string    `json:"serviceAccount"`
	Origin         Origin    `json:"origin"`
	AssociationID  string    `json:"associationId,omitempty"`
	RoleARN        string    `json:"roleArn,omitempty"`
	TargetRoleARN  string    `json:"targetRoleArn,omitempty"`
	CreatedAt      time.Time `json:"createdAt,omitzero"`
	ModifiedAt     time.Time `json:"modifiedAt,omitzero"`
	Source         string    `json:"source,omitempty"`
	ExpiresAt      time.Time `json:"expiresAt,omitzero"`
}

// Identity implements kube.Object.
func (o MirroredObject) Identity() kube.Meta { return o.Metadata.Meta }

// Account returns the account that the object is about.
func (o MirroredObject) Account() Account {
	return Account{Namespace: o.Spec.Namespace, Name: o.Spec.ServiceAccount}
}

// Association returns the object as the one type that its readers use.
func (o MirroredObject) Association() Association {
	changedAt := o.Spec.ModifiedAt
	if changedAt.IsZero() {
		changedAt = o.Metadata.CreationTimestamp
	}
	return Association{
		Origin:    o.Spec.Origin,
		ID:        o.Spec.AssociationID,
		Spec:      Spec{RoleARN: o.Spec.RoleARN, TargetRoleARN: o.Spec.TargetRoleARN},
		Source:    o.Spec.Source,
		ChangedAt: changedAt.UTC(),
		Modified:  o.Spec.ModifiedAt.After(o.Spec.CreatedAt),
		ExpiresAt: o.Spec.ExpiresAt.UTC(),
	}
}

// MirroredName returns the name of an account's MirroredAssociation. A namespace
// has no dot, so no two accounts share "<namespace>.<name>". Where that is too
// long, the name is a hash, which has no dot at all.
func MirroredName(account Account) string {
	const longestName = 253
	name := account.Namespace + "." + account.Name
	if len(name) <= longestName {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	return hex.EncodeToString(sum[:])
}

// MirroredKey returns the key of an account's MirroredAssociation.
func MirroredKey(account Account) kube.Key { return kube.Key{Name: MirroredName(account)} }
