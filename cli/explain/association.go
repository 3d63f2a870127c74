package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// association says which role the service account has. AWS's answer outranks the mirror, which may lag.
func (e *evidence) association() (check.Check, bool) {
	current, cause := e.set.InEffect(), e.presentCause()
	switch wrong := e.install.WrongCluster(); {
	case wrong != nil && e.credentials == nil && !current.Exists():
		return check.WrongSettings(wrong.Cause, wrong.Describe()), true
	case e.credentials != nil && !current.Exists() && e.live.Pod.Stale:
		return check.New(check.Note, "", "it has been deleted or changed"), true
	case current.Origin == association.Expected && e.credentials == nil:
		return check.New(check.Problem, AssociationPending, "EKS does not list the association that "+current.Source+" announces",
			"It counts for another "+check.Span(current.ExpiresAt.Sub(e.now))+".").
			With(check.Fix{Text: "If this lasts more than a minute, read that object's status and its controller's log. A wired pod needs no restart."}), true
	case current.Exists():
		return e.describeAssociation(current), true
	case e.credentials != nil:
		return check.New(check.OK, "", fmt.Sprintf("%s association, known from the agent", e.credentials.Origin)), true
	case cause == report.TrustRefused || cause == report.Served && !e.associationsKnown():
		return check.New(check.OK, "", "one exists, as AWS's answer shows"), true
	case cause == report.NoAssociation || e.associationsKnown():
		return e.none(), true
	case e.wired() && e.pod.UID != "" && !cluster.Finished(e.pod):
		return check.New(check.Note, "", "not known: "+e.whyUnknown()), true
	case e.pod.UID == "" || cluster.Finished(e.pod):
		return check.New(check.Unknown, NoLiveView, "not known: "+e.whyUnknown()), true
	}
	return check.New(check.Problem, NotWired, "the pod is not wired, so its service account had no association or the webhook missed it",
		"Whether there is one now is not known: "+e.whyUnknown()+".").
		With(e.create("If it has none, create")...).With(e.recreate("In either case")), true
}

func (e *evidence) whyUnknown() string {
	switch {
	case !e.set.MirroredKnown || !e.set.DeclaredKnown:
		return "the association objects cannot be read"
	case e.aheadOfMirror():
		return "EKS had one when the pod was admitted, and the mirror does not show it yet"
	case e.install.Absent():
		return "podcreds is not installed, so nothing mirrors EKS's associations"
	}
	return "the mirror of EKS's associations is not known to be current (see podcreds status)"
}

func (e *evidence) describeAssociation(a *association.Association) check.Check {
	name := string(a.Origin) + " association"
	if a.ID != "" {
		name += " " + a.ID
	}
	if a.Origin == association.Declared && a.Source != "" {
		name = association.ClusterKind + " " + a.Source
	}
	result := check.New(check.OK, "", name+" gives "+cmp.Or(a.Role(), "a role that the mirror has yet to read"))
	if a.Spec.TargetRoleARN != "" {
		result.Summary += " through " + a.Spec.RoleARN
	}
	if a.Origin == association.EKS && e.set.Declared.Exists() {
		result.Details = []string{"It outranks the service account's Declared association, which is not used."}
	}
	if a.Origin != association.Declared || e.credentials != nil {
		return result
	}
	if a.Source != "" {
		if err := a.Spec.Check(); err != nil {
			return check.New(check.Problem, AssociationInvalid, "AWS would refuse "+name+" for this service account: "+err.Error()).
				With(check.Fix{Text: "Correct it:", Command: e.Command.Kubectl("edit", association.ClusterResource().String(), a.Source)})
		}
		return result
	}
	ready := meta.FindStatusCondition(e.declared.Status.Conditions, "Ready")
	if ready != nil && ready.Status == metav1.ConditionFalse && ready.ObservedGeneration == e.declared.Metadata.Generation && strings.HasPrefix(ready.Reason, "Invalid") {
		return check.New(check.Problem, AssociationInvalid, "the Association cannot work: "+ready.Message).
			With(check.Fix{Text: "Correct it:", Command: e.kubectl("edit", "associations."+association.Group, e.name.Name)})
	}
	return result
}

func (e *evidence) none() check.Check {
	result := check.New(check.Problem, check.Cause(report.NoAssociation), "service account "+e.name.String()+" has no association")
	if e.lastCause() == report.NoAssociation {
		result.Details = append(result.Details, "The pod was refused "+e.when())
	}
	if result.Details = append(result.Details, e.holds()...); e.install.KnowsEKS() && e.install.Leader.Value.Mirror != nil && e.presentCause() == "" {
		result.Details = append(result.Details, "EKS's associations were last listed "+e.ago(e.install.Leader.Value.Mirror.ListedAt)+".")
	}
	rule := e.view.Stamp().Rule
	hadOne := rule == wiring.RuleEKS || rule == wiring.RuleDeclared || e.held() != nil
	if hadOne {
		result.Details = append(result.Details, "It had one earlier. Credentials that its SDK already holds stay valid until they expire.")
	}
	if e.mirrored != nil {
		result.Details = append(result.Details, e.mirrored.Spec.Source+" announced one, but EKS never listed it. Read that object's status.")
	}
	namespaces, accounts := e.nearMisses()
	// For a pod that has had an association, neither the namespace nor the name is a mistake.
	if len(namespaces) > 0 && !hadOne {
		result.Cause = AssociationElsewhere
		result.Summary = fmt.Sprintf("the association for service account %s is in namespace %s, not in %s", e.name.Name, few(namespaces), e.name.Namespace)
		result.Details = append(result.Details, "An association serves one service account in one namespace, and cannot be moved.")
	}
	if len(accounts) > 0 && !hadOne {
		result.Details = append(result.Details, "The nearest name here that has one, in case either is misspelt: "+nearest(e.name.Name, accounts)+".")
	}
	result = result.With(e.create("Create")...)
	switch {
	case e.pod.UID == "":
		return result
	case cluster.Finished(e.pod):
		return result.With(e.recreate("Then"))
	case e.wired():
		return result.With(check.Fix{Text: "The pod is wired, so it gets credentials at its next request, with no restart."})
	}
	return result.With(e.recreate("The pod is not wired, so then"))
}

// nearMisses returns the other namespaces where an account of this name has an
// association, and the other accounts of this namespace that have one.
func (e *evidence) nearMisses() (namespaces, accounts []string) {
	for _, other := range slices.AppendSeq(slices.Collect(maps.Keys(e.others.Mirrored)), maps.Keys(e.others.Declared)) {
		switch {
		case other == e.name:
		case other.Namespace == e.name.Namespace:
			accounts = append(accounts, other.Name)
		// Every namespace has an account named default, so sharing that name means nothing.
		case other.Name == e.name.Name && other.Name != "default":
			namespaces = append(namespaces, other.Namespace)
		}
	}
	slices.Sort(namespaces)
	slices.Sort(accounts)
	return slices.Compact(namespaces), slices.Compact(accounts)
}

func few(names []string) string {
	const most = 3
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// nearest returns the name that the fewest edits turn into the one typed. Names must not be empty.
func nearest(typed string, names []string) string {
	return slices.MinFunc(names, func(a, b string) int {
		return cmp.Compare(levenshtein.ComputeDistance(typed, a), levenshtein.ComputeDistance(typed, b))
	})
}

// clusterName is empty off EKS. A user who cannot read the webhook's report finds it among the agent's facts.
func (e *evidence) clusterName() (name string, known bool) {
	if leader := e.install.Leader.Value; leader != nil {
		return leader.ClusterName, true
	}
	if e.lastCause() != report.NoAssociation || e.last.Account != e.name {
		return "CLUSTER_NAME", false
	}
	return e.last.Cluster, true
}

func (e *evidence) create(lead string) []check.Fix {
	name, known := e.clusterName()
	region := e.settings.Region
	if e.last != nil {
		region = cmp.Or(region, e.last.Region)
	}
	onEKS := check.Fix{Text: lead + " an association:", Command: check.CreateAssociation(region, name, e.name.Namespace, e.name.Name)}
	manifest := fmt.Sprintf(`{"apiVersion":%q,"kind":%q,"metadata":{"name":%q},"spec":{"roleArn":"ROLE_ARN"}}`,
		association.APIVersion, association.DeclaredKind, e.name.Name)
	elsewhere := check.Fix{Text: lead + " an Association:", Command: check.Shell("echo", manifest) + " | " + e.kubectl("create", "-f", "-")}
	switch {
	case !known:
		elsewhere.Text = "Or, on a cluster that is not EKS:"
		return []check.Fix{onEKS, elsewhere}
	case name == "":
		return []check.Fix{elsewhere}
	}
	return []check.Fix{onEKS}
}
