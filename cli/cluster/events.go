package cluster

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// Events returns a pod's Events, oldest first.
func (c *Client) Events(ctx context.Context, pod *corev1.Pod) ([]*corev1.Event, error) {
	return c.EventsWhere(ctx, pod.Namespace, "involvedObject.uid="+string(pod.UID))
}

// EventsWhere returns the Events that match a field selector, oldest first.
func (c *Client) EventsWhere(ctx context.Context, namespace, selector string) ([]*corev1.Event, error) {
	events, err := List[corev1.Event](ctx, c, Query{Resource: "events", Namespace: namespace, Fields: []string{selector}})
	// Times are whole seconds. Names end in the time in nanoseconds, and lists come in name order.
	slices.SortStableFunc(events, func(a, b *corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return events, err
}

// ExchangeOf reads an agent's Event. That of an older agent gives only a cause and a message.
func ExchangeOf(event *corev1.Event) *report.Exchange {
	facts, ok := report.FactsOf(event.Annotations)
	if !ok {
		if facts = (report.Facts{Cause: report.Cause(event.Reason)}); event.Reason == report.ReasonRecovered {
			facts.Cause = report.Served
		}
	}
	return &report.Exchange{Time: event.LastTimestamp.Time, Facts: facts, Message: event.Message}
}

// repeatedWithin is a little over the time after which an agent repeats its Event about a pod that it still refuses.
const repeatedWithin = 35 * time.Minute

// Outdated says why an exchange may no longer tell what the pod gets, or is empty. Agent may be nil.
func Outdated(last *report.Exchange, set *association.Set, agent *corev1.Pod, now time.Time) string {
	current := set.InEffect()
	otherRole := last.Role != "" && current.Role() != "" &&
		!association.SameRole(last.Role, current.Spec.RoleARN) && !association.SameRole(last.Role, current.Role())
	switch {
	case last.Cause == report.NoAssociation && current.Exists() && current.Origin != association.Expected:
		return "its service account has an association now"
	case current.ChangedAt.After(last.Time) || otherRole:
		return "its association has changed since"
	case agent != nil && started(agent).After(last.Time):
		return "its agent has restarted since"
	case last.Cause != report.Served && now.Sub(last.Time) > repeatedWithin:
		return "it has not been refused since"
	}
	return ""
}

func started(pod *corev1.Pod) time.Time {
	for _, status := range pod.Status.ContainerStatuses {
		if running := status.State.Running; running != nil {
			return running.StartedAt.Time
		}
	}
	return pod.CreationTimestamp.Time
}

// NotReady returns the reason that an agent's readiness probe last gave, or else why it does not run. Most reasons have no cause.
func NotReady(agent *corev1.Pod, events []*corev1.Event) (string, report.Cause) {
	waiting := Waiting(agent)
	for _, event := range slices.Backward(events) {
		// An agent that stays unready is restarted, so a known cause says more than its container's state.
		if cause := report.Tagged(event.Message); event.Reason == "Unhealthy" && (cause != "" || waiting == "") {
			return strings.TrimSpace(strings.Replace(event.Message, report.Tag(cause), "", 1)), cause
		}
	}
	return cmp.Or(waiting, "its pod is "+string(agent.Status.Phase)+" and not Ready"), ""
}
