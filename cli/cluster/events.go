package cluster

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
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

// NotReady returns the reason that an agent's readiness probe last gave, or else why it does not run.
func NotReady(agent *corev1.Pod, events []*corev1.Event) string {
	if waiting := Waiting(agent); waiting != "" {
		return waiting
	}
	for _, event := range slices.Backward(events) {
		if _, reason, ok := strings.Cut(event.Message, "not ready: "); ok && event.Reason == "Unhealthy" {
			return strings.TrimSpace(reason)
		}
	}
	return "its pod is " + string(agent.Status.Phase) + " and not Ready"
}

// StandsBy reports whether a reason from NotReady means that another process holds the port.
func StandsBy(reason string) bool { return strings.HasPrefix(reason, "standing by") }
