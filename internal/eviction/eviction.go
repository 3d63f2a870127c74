// Package eviction says which missed pods repair may evict. Admission, repair and the CLI share it.
package eviction

import (
	"slices"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
)

// YoungFor is the age up to which a pod is replaced although it works. It has
// done little yet, and may be running under the node's role.
const YoungFor = 5 * time.Minute

// Policy holds the webhook's flags for repair.
type Policy struct {
	Enabled bool
	// Accounts are those whose failing pods are evicted although they ask not to be disrupted.
	Accounts []association.Account
}

// Pod is what the rules read of a missed pod.
type Pod struct {
	Account    association.Account
	Controller wiring.Controller
	// Failing means not Ready, with a container that has restarted.
	Failing bool
	// Young means that it was found to be missed while under YoungFor old.
	Young            bool
	LateBound        bool
	AvoidsDisruption bool
	// Repair is the pod's own repair label.
	Repair wiring.Toggle
}

// Verdict says whether a missed pod is evicted, and why.
type Verdict string

// Only Failing and Young evict.
const (
	Failing          Verdict = "Failing"
	Young            Verdict = "Young"
	Disabled         Verdict = "RepairDisabled"
	OptedOut         Verdict = "OptedOut"
	NoController     Verdict = "NoController"
	AvoidsDisruption Verdict = "AvoidsDisruption"
	Working          Verdict = "Working"
)

// Evicts reports whether repair tries to evict the pod. Its owner's other pods,
// a disruption budget or a Job's last try may still hold that back.
func (v Verdict) Evicts() bool { return v == Failing || v == Young }

// Sentence tells the pod's owner what happens next.
func (v Verdict) Sentence() string {
	const recreate = " Create the pod again."
	switch v {
	case Failing, Young:
		return "podcreds will evict it when that is safe, so that its replacement is wired."
	case Disabled:
		return "Repair is turned off." + recreate
	case OptedOut:
		return "The label " + wiring.RepairLabel + " keeps podcreds from evicting it." + recreate
	case NoController:
		return "No controller is sure to replace it, so podcreds does not evict it." + recreate
	case AvoidsDisruption:
		return "It asks not to be disrupted, so podcreds does not evict it." + recreate
	}
	return "podcreds evicts it only if it starts to fail." + recreate
}

// IsMissed reports whether a pod that a rule applies to, and that is not wired, counts as
// missed. An Expected association is only a hint, and late binding has no association at all.
func IsMissed(rule wiring.Rule) bool {
	return rule.Wires() && rule != wiring.RuleExpected && rule != wiring.RuleLateBinding
}

// IsJob reports whether a controller is a Job, whose tries are limited.
func IsJob(c wiring.Controller) bool { return c.APIVersion == "batch/v1" && c.Kind == "Job" }

func replaces(c wiring.Controller) bool {
	return c.Interchangeable() || IsJob(c) ||
		c.APIVersion == "apps/v1" && c.Kind == "StatefulSet" || c.APIVersion == "v1" && c.Kind == "ReplicationController"
}

// Judge applies the rules to a missed pod.
func (p *Policy) Judge(pod Pod, facts *wiring.Facts) Verdict {
	switch {
	case !p.Enabled:
		return Disabled
	case !facts.RepairAllowed(pod.Repair):
		return OptedOut
	case !replaces(pod.Controller):
		return NoController
	case pod.Failing && (!pod.AvoidsDisruption || pod.LateBound || slices.Contains(p.Accounts, pod.Account)):
		return Failing
	case pod.AvoidsDisruption:
		return AvoidsDisruption
	case pod.Young && pod.Controller.Interchangeable():
		return Young
	}
	return Working
}

// ReplacesHealthy reports whether a pod that is being admitted would be replaced if it were missed, even if it worked.
func (p *Policy) ReplacesHealthy(pod *wiring.Pod, facts *wiring.Facts) bool {
	return p.Judge(Pod{Controller: pod.Controller, Young: true, AvoidsDisruption: pod.AvoidsDisruption(), Repair: pod.Repair()}, facts).Evicts()
}
