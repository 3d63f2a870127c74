package status

import (
	"cmp"
	"errors"
	"slices"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/wiring"
)

// The changes that late binding makes.
const (
	becomesWired  = "wired, so it can no longer use the node's role"
	losesMetadata = "gets " + wiring.EnvMetadataDisabled + "=true"
)

// tally counts pods by workload.
type tally map[Workload]int

func (t tally) add(p *inventory.Pod, detail string) {
	t[Workload{Namespace: p.Namespace, Name: p.Workload, ServiceAccount: p.ServiceAccount, Detail: detail}]++
}

func (t tally) sorted() []Workload {
	list := make([]Workload, 0, len(t))
	for w, pods := range t {
		w.Pods = pods
		list = append(list, w)
	}
	slices.SortFunc(list, func(a, b Workload) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ServiceAccount, b.ServiceAccount), cmp.Compare(a.Detail, b.Detail))
	})
	return list
}

// sortPods fills in the report's lists. Those that need facts stay empty if some could not be read.
func (s *state) sortPods(r *Report) {
	unwired, shadowed, stranded, dependents, changed := tally{}, tally{}, tally{}, tally{}, tally{}
	s.wiredOn = map[string]int{}
	settings := &s.Install.Settings
	everywhere := *settings
	everywhere.LateBinding = wiring.All
	for _, p := range s.Pods.Value {
		statuses, stamp := settings.Inspect(p.Pod), p.Stamp()
		wired := slices.ContainsFunc(statuses, func(c wiring.Status) bool { return c.Wired })
		if wired {
			s.wiredOn[p.Node]++
		}
		node := s.nodes.ByName[p.Node]
		agentless := p.Agentless() || node != nil && (node.ComputeType == cluster.Fargate || node.ComputeType == cluster.Windows)
		if wired && !agentless && node != nil && !node.Served() && s.nodes.Err == nil {
			stranded.add(p, "node "+p.Node)
		}
		for _, c := range statuses {
			// Keys ahead of IRSA are no business of an installation of podcreds.
			if cause := inventory.Shadowed(c, agentless); cause != "" && c.Wired {
				shadowed.add(p, string(cause))
				break
			}
		}
		switch {
		case stamp.Rule != "":
			s.stamped++
			dependents.add(p, "rule "+string(stamp.Rule))
		case wired:
			dependents.add(p, "wired by EKS or by its manifest")
		}
		if s.FactsErr != nil {
			continue
		}

		facts := s.FactsOf(p)
		now, then := settings.Decide(p.Pod, facts), everywhere.Decide(p.Pod, facts)
		lacks := len(settings.Unwired(p.Pod)) > 0
		if lacks && (now.Rule == wiring.RuleEKS || now.Rule == wiring.RuleDeclared) && now.Route != wiring.Unreachable && s.Install.Reviews(s.Namespaces[p.Namespace]) {
			unwired.add(p, "rule "+string(now.Rule))
		}
		switch {
		case now == then || !then.Rule.Wires():
		case lacks && !now.Rule.Wires():
			changed.add(p, becomesWired)
		case lacks || usesMetadata(p.Pod, statuses):
			changed.add(p, losesMetadata)
		}
	}
	r.UnservedNodes, r.Unwired, r.Dependents, r.LateBindingAll = []Node{}, unwired.sorted(), dependents.sorted(), changed.sorted()
	r.Shadowed, r.Stranded = shadowed.sorted(), stranded.sorted()
}

// usesMetadata reports whether a wired container may still reach the instance metadata service.
func usesMetadata(p *wiring.Pod, statuses []wiring.Status) bool {
	for i, c := range slices.Concat(p.InitContainers, p.Containers) {
		if _, decided := c.Lookup(wiring.EnvMetadataDisabled); statuses[i].Wired && !statuses[i].Skipped && !decided {
			return true
		}
	}
	return false
}

func size(workloads []Workload) string {
	if len(workloads) == 0 {
		return "no pods"
	}
	var pods int
	names := map[[2]string]bool{}
	for _, w := range workloads {
		pods += w.Pods
		names[[2]string{w.Namespace, w.Name}] = true
	}
	return check.Count(pods, "pod") + " in " + check.Count(len(names), "workload")
}

func (s *state) unwired(r *Report) check.Check {
	if err := errors.Join(s.Pods.Err, s.FactsErr); err != nil {
		return unreadable(err)
	}
	if len(r.Unwired) == 0 {
		return check.New(check.OK, "", "none among "+check.Count(r.Pods, "pod"))
	}
	return check.New(check.Problem, UnwiredPods, size(r.Unwired)+", with an association but no wiring").
		With(s.explain("Recreate the pods listed below. To see why one was missed, and whether repair will replace it:", r.Unwired))
}

func (s *state) dependents(r *Report) check.Check {
	switch {
	case s.Pods.Err != nil:
		return unreadable(s.Pods.Err)
	case s.Install.Absent() && len(r.Stranded) > 0:
		return check.New(check.Problem, NotInstalled, "no agent serves "+size(r.Stranded)+", though they are wired to one", "They lose their credentials when those expire.").
			With(check.Fix{Text: "Install podcreds, or AWS's agent. The pods need no restart."})
	case s.Install.Absent() && s.nodes.Err != nil && len(s.wiredOn) > 0:
		return unreadable(s.nodes.Err)
	case s.Install.Absent() && s.stamped > 0:
		return check.New(check.Problem, NotInstalled, "podcreds is gone, but it wired "+check.Count(s.stamped, "running pod")).
			With(check.Fix{Text: "Install podcreds again. Or recreate those pods, once EKS's own webhook and AWS's agent can serve them."})
	}
	return check.New(check.Note, "", size(r.Dependents))
}

func (s *state) lateBinding(r *Report) check.Check {
	if err := errors.Join(s.Pods.Err, s.FactsErr); err != nil {
		return unreadable(err)
	}
	if s.Install.Settings.LateBinding == wiring.All {
		return check.New(check.Note, "", "on for all pods")
	}
	return check.New(check.Note, "", "--late-binding=all would change "+size(r.LateBindingAll))
}
