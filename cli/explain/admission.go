package explain

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/wiring"
)

// admission says which rule decided. A pod that no rule wires is not broken
// here: its missing association is the cause.
func (e *evidence) admission() (check.Check, bool) {
	stamp, rule := e.view.Stamp(), e.rule()
	if result, found := e.agentless(e.usesIRSA() || e.relaysToSTS()); found {
		return result, true
	}
	switch {
	case e.view.Skipped() && !e.wired() && !e.usesIRSA():
		return e.skipped(), true
	case e.view.Skipped():
		return check.New(check.OK, "", "left alone by "+ruleText(rule)+". It brings its own variables"), true
	case stamp.Rule != "" && (e.wired() || !rule.Wires() || stamp.Rule.Wires()):
		return check.New(check.OK, "", fmt.Sprintf("podcreds %.63s applied %s", stamp.Version, ruleText(stamp.Rule))), true
	case e.wired() || e.usesIRSA() && (!rule.Wires() || e.platform() != ""):
		return check.New(check.OK, "", "podcreds changed nothing: the variables come from EKS's own webhook or from the manifest"), true
	case len(e.unwired()) == 0:
		return check.New(check.Note, "", "podcreds changed nothing"), true
	case rule != wiring.RuleNone:
		return e.missed(rule), true
	}
	if event := e.lastEvent(cluster.SaysUnwired); event != nil && !e.associationsKnown() {
		return check.New(check.Problem, NotWired, "not wired, although its service account has an association",
			"From the webhook's Event "+e.ago(event.LastTimestamp.Time)+": "+event.Message).With(e.readmit()...), true
	}
	if !e.associationsKnown() {
		return check.New(check.Note, "", "no webhook changed it"), true
	}
	return check.New(check.Note, "", "left alone by "+ruleText(rule)), true
}

// forecast stands in for admission when there is no pod yet.
func (e *evidence) forecast() (check.Check, bool) {
	rule := e.rule()
	if result, found := e.agentless(e.usesIRSA()); found {
		return result, true
	}
	if result, found := e.unreviewed(); found && rule != wiring.RuleNone && rule != wiring.RuleSkipped {
		// On EKS the managed webhook may still wire it.
		result.Level = check.Unknown
		return result, true
	}
	switch {
	case e.accountMissing:
		return check.New(check.Problem, NoServiceAccount, "service account "+e.name.String()+" does not exist, so no pod can be created").
			With(check.Fix{Text: "Create it, or correct serviceAccountName:", Command: e.kubectl("create", "serviceaccount", e.name.Name)}), true
	case rule == wiring.RuleSkipped && !e.wired() && !e.usesIRSA():
		return e.skipped(), true
	case rule == wiring.RuleIRSA && e.set.Any():
		return e.outranked(), true
	case rule == wiring.RuleNone && !e.associationsKnown():
		return check.New(check.Note, "", "it is wired only if its service account has an association"), true
	case rule == wiring.RuleNone:
		return check.New(check.Note, "", "it is left alone by "+ruleText(rule)), true
	}
	return check.New(check.OK, "", "it falls under "+ruleText(rule)), rule != wiring.RuleIRSA && e.platform() == ""
}

// platform names the kind of node that has no agent at all, or is empty.
func (e *evidence) platform() check.Cause {
	var kind string
	if e.node != nil {
		kind = cluster.ComputeType(e.node)
	}
	switch {
	case e.view.Fargate || kind == cluster.Fargate:
		return Fargate
	case e.view.Windows || kind == cluster.Windows:
		return Windows
	}
	return ""
}

// relaysToSTS reports whether the pod's relay stands in for an agent.
func (e *evidence) relaysToSTS() bool {
	return e.view.Fargate && slices.ContainsFunc(e.containers, func(c wiring.Status) bool { return c.Relayed })
}

// agentless comes first, since only a Declared association or IRSA can help such a pod.
func (e *evidence) agentless(hasRole bool) (check.Check, bool) {
	platform, route := e.platform(), e.settings.Decide(e.view, e.facts).Route
	result := check.New(check.Problem, platform, "it runs on "+string(platform)+", where there is no agent, and has no role that works without one")
	switch {
	case platform == "" || hasRole:
		return result, false
	case !e.view.Agentless():
		result = result.With(check.Fix{Text: "Say in the pod's manifest where it runs, such as with spec.os.name: windows, so that admission can tell."})
	case route != wiring.Unreachable && (e.pod.UID == "" || e.view.Stamp().Rule == ""):
		return result, false
	case route != wiring.Unreachable:
		result.Summary = "it runs on " + string(platform) + ", and was admitted before it had a role that works without an agent"
	case e.facts.Declared:
		result = result.With(check.Fix{Text: "A target role or a policy cannot be applied on Windows. Give the service account an Association with only a role."})
	default:
		result = result.With(check.Fix{Text: "Create an Association for " + e.name.String() + ". It needs no agent, and an EKS association can stay beside it."})
	}
	return result.With(e.recreate("Then")), true
}

func (e *evidence) roleAnnotation() string { return e.settings.AnnotationPrefix + "/role-arn" }

func (e *evidence) skipped() check.Check {
	if _, static := e.pod.Annotations[corev1.MirrorPodAnnotationKey]; static {
		return check.New(check.Problem, SkipLabel, "it is a static pod, which admission cannot change and which can have no service account token").
			With(check.Fix{Text: "Run it as a DaemonSet, or let it use the node's role."})
	}
	return check.New(check.Problem, SkipLabel, "left alone because of its label "+wiring.SkipLabel, "The label counts whatever its value is.").
		With(check.Fix{Text: "Remove the label from the pod's manifest or template."}, e.recreate("Then"))
}

// unwired names the containers that should be able to ask the agent, and are not.
func (e *evidence) unwired() []string {
	return slices.DeleteFunc(e.settings.Unable(e.view), func(name string) bool { return e.Container != "" && name != e.Container })
}

// unreviewed reports what keeps every pod of the namespace from the webhook.
func (e *evidence) unreviewed() (check.Check, bool) {
	switch {
	case e.install.Unregistered:
		return check.New(check.Problem, ConfigurationMissing, "the MutatingWebhookConfiguration podcreds has been deleted, so no pod reaches the webhook").
			With(check.Fix{Text: "Apply the chart again, with helm upgrade or a sync."}), true
	case !e.install.Reviews(e.namespace):
		return check.New(check.Problem, NamespaceExcluded, "pods in namespace "+e.name.Namespace+" never reach the webhook").
			With(check.Fix{Text: "Make the namespace match the webhook's selector, " + e.install.Leader.Value.NamespaceSelector + ", or change that in the chart."}), true
	}
	return check.Check{}, false
}

// missed explains why a rule that applies now left no mark on the pod. It blames the webhook only where the times leave no other cause.
func (e *evidence) missed(rule wiring.Rule) check.Check {
	if result, found := e.unreviewed(); found {
		return result.With(e.recreate("Then"))
	}
	created, config := e.pod.CreationTimestamp.Time, e.install.Config.Value
	result := check.New(check.Problem, WebhookMissed, "admitted while the webhook was down, slow, unreachable or unable to ask EKS")
	byAssociation := rule != wiring.RuleIRSA && rule != wiring.RuleLateBinding
	switch since := e.associatedSince(); {
	case byAssociation && since.After(created):
		result = check.New(check.Problem, AdmittedBeforeAssociation, "created before its association, which came "+check.Span(since.Sub(created))+" later").With(check.Fix{
			Text:    "With late binding, pods may come first. In most SDKs they can then no longer use the node's role:",
			Command: e.kubectl("label", "serviceaccount", e.name.Name, wiring.LateBindingLabel+"=true"),
		})
	case e.install.Absent():
		result = check.New(check.Problem, AdmittedBeforeInstall, "admitted with no podcreds webhook in the cluster").
			With(check.Fix{Text: "Install podcreds first."})
	case config != nil && config.Metadata.CreationTimestamp.After(created):
		result = check.New(check.Problem, AdmittedBeforeInstall, "admitted before podcreds was installed")
	case !byAssociation:
		result = check.New(check.Problem, NotWired, "created before the label or annotation was set, or while the webhook was away")
	case since.IsZero() || since.Equal(created) || config == nil:
		result = check.New(check.Problem, NotWired, "created before its association or before podcreds, or while the webhook was away")
	}
	result.Details = []string{"A new pod would fall under " + ruleText(rule) + "."}
	if e.usesIRSA() {
		result.Details = append(result.Details, "This one has IRSA variables instead, so it may be using another role.")
	}
	result.Details = append(result.Details, e.repair(rule))
	result.Fixes = append(e.readmit(), result.Fixes...)
	return result
}

// repair says whether the webhook will replace the pod.
func (e *evidence) repair(rule wiring.Rule) string {
	leader := e.install.Leader.Value
	switch {
	case !eviction.IsMissed(rule) || e.install.Absent():
		return "Repair does not replace it."
	case leader == nil || !leader.Active():
		return "Whether repair will replace it is not known."
	case leader.Revision == 0:
		return "Whether repair will replace it is not known, since the webhook is older than this CLI."
	}
	policy := eviction.Policy{Enabled: leader.Repair}
	if slices.Contains(leader.RepairAccounts, e.name.String()) {
		policy.Accounts = []association.Account{e.name}
	}
	// Repair writes its Event when it finds the pod.
	found := e.now
	if event := e.lastEvent(cluster.SaysUnwired); event != nil {
		found = event.LastTimestamp.Time
	}
	restarted := slices.ContainsFunc(slices.Concat(e.pod.Status.InitContainerStatuses, e.pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool { return s.RestartCount > 0 })
	return "Repair: " + policy.Judge(eviction.Pod{
		Account: e.name, Controller: e.view.Controller, Failing: restarted && !cluster.Ready(e.pod), Young: found.Sub(e.pod.CreationTimestamp.Time) < eviction.YoungFor,
		LateBound: e.settings.Decide(e.view, e.facts).LateBound, AvoidsDisruption: e.view.AvoidsDisruption(), Repair: e.view.Repair(),
	}, &e.facts).Sentence()
}

// associatedSince is zero for an EKS association that has not been described.
func (e *evidence) associatedSince() time.Time {
	current := e.set.InEffect()
	if current.Origin == association.EKS {
		return e.mirrored.Spec.CreatedAt
	}
	return current.ChangedAt
}

func (e *evidence) readmit() []check.Fix {
	if e.webhookIsOut {
		return []check.Fix{{Text: "No webhook replica is Ready now. Mend that first:", Command: e.Command.Podcreds("status")}, e.recreate("Then")}
	}
	return []check.Fix{e.recreate("Variables cannot be added to a running pod, so")}
}

// outranked is for an account whose IRSA role comes before its association in the rules.
func (e *evidence) outranked() check.Check {
	current := e.set.InEffect()
	result := check.New(check.Problem, ShadowedByIRSA, fmt.Sprintf("the service account's IRSA role outranks its %s association", current.Origin))
	if e.facts.Account.Role == "" {
		return result.With(check.Fix{Text: "Remove the service account's entry from the ConfigMap " + wiring.RoleMapName + "."}, e.recreate("Then"))
	}
	return result.With(check.Fix{
		Text:    "To use the association, remove the service account's IRSA role:",
		Command: e.kubectl("annotate", "serviceaccount", e.name.Name, e.roleAnnotation()+"-"),
	}, e.recreate("Then"))
}
