package repair

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// eventsPerPass paces a first install, which may find thousands of pods.
const eventsPerPass = 20

func (t *term) announce(ctx context.Context, found []missed) {
	left := eventsPerPass
	for _, m := range found {
		state := t.progress[m.uid]
		if state.announced {
			continue
		}
		kind := "a Declared"
		if m.rule == wiring.RuleEKS {
			kind = "an EKS"
		}
		state.announced = t.record(ctx, m, report.ReasonNotWired, fmt.Sprintf(
			"The service account %s has %s association, but this pod is not wired to use it. "+
				"It was admitted before the association existed, or while the webhook was away. Create the pod again.",
			m.account.Value(), kind))
		t.progress[m.uid] = state
		if left--; left == 0 {
			return
		}
	}
}

// record names the Event after its pod and reason, so that a new leader does not repeat it.
func (t *term) record(ctx context.Context, m missed, reason, message string) bool {
	now := metav1.Now()
	_, err := t.config.Clientset.CoreV1().Events(m.key.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: "podcreds." + strings.ToLower(reason) + "." + m.uid},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: m.key.Namespace, Name: m.key.Name, UID: types.UID(m.uid)},
		Type:           corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: report.WebhookComponent}, ReportingController: report.WebhookComponent,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause) {
		return true
	}
	t.warn(ctx, "record an Event", m.key, err)
	return false
}
