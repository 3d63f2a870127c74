// Package leaderreport holds what the webhook's leader tells the CLI. Nothing in it is
// secret. It stands apart from package report so that the agent links no wiring rules.
package leaderreport

import (
	"encoding/json"
	"fmt"
	"time"

	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// The leader publishes a Webhook as JSON in an annotation of its Lease, with
// every renewal. The Lease's renewTime tells how fresh it is.
const (
	Lease      = report.LeaderLease
	Annotation = report.LeaderAnnotation
)

// Webhook is the leading replica's view of itself.
type Webhook struct {
	Version string `json:"version"`
	// Revision is report.Revision. Before 1, repair followed other rules.
	Revision int             `json:"revision,omitempty"`
	Wiring   wiring.Settings `json:"wiring"`
	// NamespaceSelector is a label selector. Pods in namespaces that it does not select never reach the webhook.
	NamespaceSelector string `json:"namespaceSelector,omitempty"`
	// ClusterName is empty outside EKS.
	ClusterName string `json:"clusterName,omitempty"`
	// WatchesRoleMap is set when the AWS webhook's ConfigMap, in the Lease's namespace, is in use.
	WatchesRoleMap bool `json:"watchesRoleMap,omitempty"`
	// IdentitiesFile is set when a file names associations, which no object shows.
	IdentitiesFile     bool      `json:"identitiesFile,omitempty"`
	CertificateExpires time.Time `json:"certificateExpires,omitzero"`
	// Mirror is nil outside EKS.
	Mirror *Mirror `json:"mirror,omitempty"`
	// Repair says whether pods may be evicted, and RepairAccounts lists namespace/account names.
	Repair         bool     `json:"repair"`
	RepairAccounts []string `json:"repairAccounts,omitempty"`
	UnwiredPods    int      `json:"unwiredPods"`
}

// Mirror is the state of the copy of EKS's associations.
type Mirror struct {
	// ListedAt is when the last complete listing ended. It is zero until this leader has one.
	ListedAt     time.Time `json:"listedAt,omitzero"`
	Associations int       `json:"associations"`
	// PermissionMissing means that AWS denies a call, or that the webhook has no credentials.
	PermissionMissing bool `json:"permissionMissing,omitempty"`
	// NoSuchCluster means that EKS does not know the cluster's name.
	NoSuchCluster bool `json:"noSuchCluster,omitempty"`
	// Error is the failure of the latest listing or description.
	Error string `json:"error,omitempty"`
}

// Parse reads the annotations of the leader's Lease.
func Parse(annotations map[string]string) (*Webhook, error) {
	parsed := &Webhook{Wiring: wiring.Defaults()}
	if err := json.Unmarshal([]byte(annotations[Annotation]), parsed); err != nil {
		return nil, fmt.Errorf("read the annotation %s: %w", Annotation, err)
	}
	return parsed, nil
}
