package wiring

import (
	"slices"
	"strings"

	"podcreds.io/podcreds/internal/jsonread"
)

// Nodes says which nodes a pod accepts.
type Nodes struct {
	// Name is spec.nodeName.
	Name string
	// Selector must hold, and so must all requirements of one of the Terms, if there are any.
	Selector []Requirement
	Terms    [][]Requirement
}

// Requirement is a condition on one label of a node, or on its name.
type Requirement struct {
	Key, Operator string
	Values        []string
}

const (
	nodeNameField = "metadata.name"
	// maxRequirements bounds each list. Those past it are not read.
	maxRequirements = 64
)

func (r Requirement) isOS() bool {
	return r.Key == "kubernetes.io/os" || r.Key == "beta.kubernetes.io/os"
}

// rulesOut reports whether no node with one of the values passes.
func (r Requirement) rulesOut(values ...string) bool {
	listed := 0
	for _, value := range values {
		if slices.Contains(r.Values, value) {
			listed++
		}
	}
	return r.Operator == "In" && listed == 0 || r.Operator == "NotIn" && listed == len(values)
}

func wantsWindows(r Requirement) bool {
	return r.isOS() && r.rulesOut("linux") || r.Key == "node.kubernetes.io/windows-build" && (r.Operator == "In" || r.Operator == "Exists")
}

func wantsFargate(r Requirement) bool {
	return r.Key == "eks.amazonaws.com/compute-type" && r.Operator == "In" && slices.Equal(r.Values, []string{"fargate"})
}

func wantsLinux(r Requirement) bool { return r.isOS() && r.rulesOut("windows") }

// invitesOtherPlatform reports whether the requirement leads to nodes for which podcreds has no image.
func invitesOtherPlatform(r Requirement) bool {
	isArch := r.Key == "kubernetes.io/arch" || r.Key == "beta.kubernetes.io/arch"
	return isArch && r.rulesOut("amd64", "arm64") || wantsWindows(r) || r.isOS() && r.Operator == "In" && slices.Contains(r.Values, "windows")
}

// always reports whether every way to place the pod has such a requirement.
func (n *Nodes) always(is func(Requirement) bool) bool {
	lacks := func(term []Requirement) bool { return !slices.ContainsFunc(term, is) }
	return !lacks(n.Selector) || len(n.Terms) > 0 && !slices.ContainsFunc(n.Terms, lacks)
}

func (n *Nodes) ever(is func(Requirement) bool) bool {
	has := func(term []Requirement) bool { return slices.ContainsFunc(term, is) }
	return has(n.Selector) || slices.ContainsFunc(n.Terms, has)
}

// NodeQuery selects nodes. Either part may be empty.
type NodeQuery struct{ Name, Labels string }

// Queries returns one query for each way to place the pod, where only the
// nodes themselves can tell their operating system.
func (n *Nodes) Queries() (queries []NodeQuery) {
	if n.Name != "" {
		return []NodeQuery{{Name: n.Name}}
	}
	if n.always(wantsLinux) {
		return nil
	}
	terms := n.Terms
	if len(terms) == 0 {
		terms = [][]Requirement{nil}
	}
	for _, term := range terms {
		var query NodeQuery
		var labels []string
		for _, r := range slices.Concat(n.Selector, term) {
			switch {
			case r.Key == nodeNameField && r.Operator == "In" && len(r.Values) == 1:
				query.Name = r.Values[0]
			case r.Key == nodeNameField:
			case r.Operator == "In" || r.Operator == "NotIn":
				labels = append(labels, r.Key+" "+strings.ToLower(r.Operator)+" ("+strings.Join(r.Values, ",")+")")
			case r.Operator == "Exists":
				labels = append(labels, r.Key)
			case r.Operator == "DoesNotExist":
				labels = append(labels, "!"+r.Key)
			}
		}
		if query.Labels = strings.Join(labels, ","); query != (NodeQuery{}) {
			queries = append(queries, query)
		}
	}
	return queries
}

func decodeNodeSelector(r *reader) (selector []Requirement) {
	for key := range r.Members() {
		if len(selector) < maxRequirements {
			selector = append(selector, Requirement{Key: string(key), Operator: "In", Values: []string{r.Text()}})
		}
	}
	return selector
}

func decodeNodeAffinity(r *reader) [][]Requirement {
	return jsonread.Member(r, "requiredDuringSchedulingIgnoredDuringExecution", func(r *reader) [][]Requirement {
		return jsonread.Member(r, "nodeSelectorTerms", func(r *reader) [][]Requirement { return jsonread.List(r, decodeTerm) })
	})
}

// decodeTerm drops an empty term, which matches no node.
func decodeTerm(r *reader) ([]Requirement, bool) {
	var labels, fields []Requirement
	for name := range r.Members() {
		switch string(name) {
		case "matchExpressions":
			labels = jsonread.List(r, decodeRequirement)
		case "matchFields":
			fields = jsonread.List(r, decodeRequirement)
		}
	}
	labels = append(labels, fields...)
	return labels, len(labels) > 0
}

func decodeRequirement(r *reader) (requirement Requirement, valid bool) {
	for name := range r.Members() {
		switch string(name) {
		case "key":
			requirement.Key = r.Text()
		case "operator":
			requirement.Operator = r.Text()
		case "values":
			requirement.Values = nil
			for i := range r.Items() {
				if i < maxRequirements {
					requirement.Values = append(requirement.Values, r.Text())
				}
			}
		}
	}
	return requirement, requirement.Key != "" && requirement.Operator != ""
}
