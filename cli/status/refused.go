package status

import (
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/report"
)

// sortRefusals lists the running pods whose latest Event from an agent is a refusal.
func (s *state) sortRefusals(r *Report) {
	latest := map[types.UID]*corev1.Event{}
	for _, event := range s.agentEvents.Value {
		latest[event.InvolvedObject.UID] = event
	}
	present, past := tally{}, tally{}
	for _, p := range s.Pods.Value {
		event := latest[p.UID]
		if event == nil {
			continue
		}
		var agent *corev1.Pod
		if node := s.nodes.ByName[p.Node]; node != nil {
			agent = cluster.Serving(node.Agents)
		}
		switch last, set := cluster.ExchangeOf(event), s.SetOf(p); {
		case last.Cause == report.Served:
		case cluster.Outdated(last, &set, agent, s.Now) == "":
			present.add(p, string(last.Cause))
		default:
			past.add(p, string(last.Cause)+", "+check.Span(s.Now.Sub(last.Time))+" ago")
		}
	}
	r.Refused, r.RefusedEarlier = present.sorted(), past.sorted()
}

func (s *state) refused(r *Report) check.Check {
	if err := errors.Join(s.Pods.Err, s.agentEvents.Err); err != nil {
		return unreadable(err)
	}
	switch {
	case len(r.Refused) > 0:
		return check.New(check.Problem, PodsRefused, size(r.Refused)+", at their last request").With(s.explain("See why, and whether it still holds:", r.Refused))
	case len(r.RefusedEarlier) > 0:
		return check.New(check.Past, PodsRefused, size(r.RefusedEarlier)+", but that may no longer hold")
	}
	return check.New(check.OK, "", "no Event shows a refusal")
}

func (s *state) shadowed(r *Report) check.Check {
	switch {
	case s.Pods.Err != nil:
		return unreadable(s.Pods.Err)
	case len(r.Shadowed) == 0:
		return check.New(check.OK, "", "no pod sets other credentials ahead of its role")
	}
	return check.New(check.Problem, PodsShadowed, size(r.Shadowed)+", with other credentials ahead of their role").With(s.explain("See which variables to remove:", r.Shadowed))
}

func (s *state) explain(text string, workloads []Workload) check.Fix {
	return check.Fix{Text: text, Command: s.Command.Podcreds("-n", workloads[0].Namespace, "explain", "sa/"+workloads[0].ServiceAccount)}
}
