package wiring

import "podcreds.io/podcreds/internal/association"

// Rule names the reason for a decision. The names appear in [WiredAnnotation]
// and in metrics.
type Rule string

// The rules, in the order in which they are tried.
const (
	RuleSkipped     Rule = "skipped"
	RuleEKS         Rule = "eks"
	RuleIRSA        Rule = "irsa"
	RuleDeclared    Rule = "declared"
	RuleExpected    Rule = "expected"
	RuleLateBinding Rule = "late-binding"
	RuleNone        Rule = "none"
)

// Rules lists every rule, in order.
func Rules() []Rule {
	return []Rule{RuleSkipped, RuleEKS, RuleIRSA, RuleDeclared, RuleExpected, RuleLateBinding, RuleNone}
}

// Wires reports whether the rule sends a pod to the agent.
func (r Rule) Wires() bool {
	return r == RuleEKS || r == RuleDeclared || r == RuleExpected || r == RuleLateBinding
}

// Origin returns the source of the role that the rule goes by, or "".
func (r Rule) Origin() association.Origin {
	return map[Rule]association.Origin{RuleEKS: association.EKS, RuleIRSA: association.IRSA, RuleDeclared: association.Declared, RuleExpected: association.Expected}[r]
}

// Facts is what the cluster and EKS say about a pod's account.
type Facts struct {
	Account Account
	// Mapped is the account's entry in the AWS webhook's ConfigMap.
	Mapped MappedRole
	// Namespace is the namespace's late-binding label, and NamespaceRepair its repair label.
	Namespace, NamespaceRepair Toggle

	// EKS, Declared and Expected say which associations the account has.
	EKS      bool
	Declared bool
	Expected bool
	// Declaration is the spec of the Declared association.
	Declaration association.Spec
	// EKSUnknown means that EKS could not be asked, so that EKS is at best the mirror's word.
	EKSUnknown bool

	// Site matters only where [Settings.NeedsSite] says so.
	Site Site
}

// NewFacts returns what an account's associations say.
func NewFacts(set *association.Set) Facts {
	sources := set.Sources()
	return Facts{EKS: sources.EKS, Declared: sources.Declared, Expected: sources.Expected, Declaration: set.Declared.Spec}
}

// SetNamespace reads the metadata of the account's namespace.
func (f *Facts) SetNamespace(labels, annotations map[string]string) {
	f.Namespace = ParseToggle(setting(labels, annotations, LateBindingLabel))
	f.NamespaceRepair = ParseToggle(setting(labels, annotations, RepairLabel))
}

// Sources says which sources have a role for the account.
func (f *Facts) Sources() association.Sources {
	return association.Sources{EKS: f.EKS, IRSA: f.Account.withRole(f.Mapped).Role != "", Declared: f.Declared, Expected: f.Expected}
}

// Decision is the outcome of the rules for one pod.
type Decision struct {
	Rule Rule
	// LateBound says that late binding covers the pod, whichever rule matched.
	LateBound bool
	Route     Route
}

// Decide applies the rules. The first that matches wins.
func (s *Settings) Decide(p *Pod, f Facts) Decision {
	if p.Skipped() {
		return Decision{Rule: RuleSkipped}
	}
	byDefault := p.asksToWait(f.Account) || s.LateBinding == All && p.Namespace != "kube-system" && !p.HostNetwork && !p.Windows
	d := Decision{Rule: RuleNone, LateBound: nearest(byDefault, p.LateBinding(), f.Account.LateBinding, f.Namespace)}
	sources := f.Sources()
	sources.EKS = sources.EKS || f.EKSUnknown && p.wiredForEKS()
	if p.Agentless() && (sources.IRSA || sources.Declared) {
		// Only an agent can serve an EKS association.
		sources.EKS = false
	}
	switch sources.Winner() {
	case association.EKS:
		d.Rule = RuleEKS
	case association.IRSA:
		d.Rule = RuleIRSA
	case association.Declared:
		d.Rule = RuleDeclared
	case association.Expected:
		d.Rule = RuleExpected
	default:
		if d.LateBound {
			d.Rule = RuleLateBinding
		}
	}
	d.Route = p.route(d.Rule, &f)
	return d
}

// wiredForEKS reports whether an earlier pass, ours or the managed webhook's,
// found an EKS association. When EKS cannot be asked that is the best evidence,
// and adding IRSA variables to such a pod would change its role.
func (p *Pod) wiredForEKS() bool {
	if p.Labels[PodIdentityLabel] != "enabled" {
		return false
	}
	if rule := p.Stamp().Rule; rule.Wires() && rule != RuleEKS {
		return false
	}
	for i := range p.Containers {
		if c := &p.Containers[i]; c.sets(EnvFullURI) && c.sets(EnvTokenFile) || c.usesRelay() {
			return true
		}
	}
	return false
}
