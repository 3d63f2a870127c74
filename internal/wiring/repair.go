package wiring

import "strings"

// What keeps repair away from a pod.
const (
	// RepairLabel set to "false", on the pod, its account or its namespace, forbids eviction.
	RepairLabel = "podcreds.io/repair"

	doNotDisruptAnnotation = "karpenter.sh/do-not-disrupt"
	safeToEvictAnnotation  = "cluster-autoscaler.kubernetes.io/safe-to-evict"
)

// Controller is a pod's controlling owner. It is zero for a bare pod.
type Controller struct {
	APIVersion, Kind, Name, UID string
}

// Interchangeable reports whether the controller's pods have no identity or
// progress of their own, so that a Ready one can be replaced.
func (c Controller) Interchangeable() bool {
	return c.APIVersion == "apps/v1" && (c.Kind == "ReplicaSet" || c.Kind == "DaemonSet")
}

// Repair returns the pod's own repair label.
func (p *Pod) Repair() Toggle { return ParseToggle(p.setting(RepairLabel)) }

// AvoidsDisruption reports whether the pod asks node autoscalers to leave it alone.
func (p *Pod) AvoidsDisruption() bool {
	// Karpenter also takes a duration there, so anything but "false" counts.
	doNotDisrupt := strings.TrimSpace(p.Annotations[doNotDisruptAnnotation])
	return doNotDisrupt != "" && ParseToggle(doNotDisrupt) != Off || ParseToggle(p.Annotations[safeToEvictAnnotation]) == Off
}

// RepairAllowed reads the repair label of a pod, its account and its namespace,
// nearest first. An unreadable value forbids, since nobody sets it to ask for the default.
func (f *Facts) RepairAllowed(pod Toggle) bool {
	for _, t := range [...]Toggle{pod, f.Account.Repair, f.NamespaceRepair} {
		if t != Unset {
			return t == On
		}
	}
	return true
}
