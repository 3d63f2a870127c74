package repair

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// eventsPerSecond paces a first install, which may find thousands of pods.
const eventsPerSecond = 20

func (t *term) announce(ctx context.Context) {
	for key, m := range t.missed {
		if m.announced || !m.confirmed {
			continue
		}
		if !t.events.Allow() {
			t.due(time.Now().Add(passEvery))
			return
		}
		kind := "a Declared"
		if m.rule == wiring.RuleEKS {
			kind = "an EKS"
		}
		m.announced = t.record(ctx, key, m, report.ReasonNotWired, fmt.Sprintf(
			"The service account %s has %s association, but this pod is not wired to use it. "+
				"It was admitted before the association could be seen, or while the webhook was away. %s",
			m.pod.Template.Value().Account, kind, m.verdict.Sentence()))
	}
}

// record names the Event after its pod and reason, so that a new leader does not repeat it.
func (t *term) record(ctx context.Context, pod kube.Key, m *missed, reason, message string) bool {
	uid, facts := m.pod.UID, report.Facts{Cause: report.Cause(reason), Account: m.pod.Template.Value().Account, Origin: m.rule.Origin()}
	event := kube.NewPodEvent("podcreds."+strings.ToLower(reason)+"."+uid, report.WebhookComponent, pod, uid, time.Now())
	event.Reason, event.Message, event.Metadata.Annotations = reason, message, facts.Annotations()
	err := kube.Create(ctx, t.config.Client, kube.EventResource(), event)
	if err == nil || apierrors.IsAlreadyExists(err) || apierrors.HasStatusCause(err, "NamespaceTerminating") {
		return true
	}
	t.warn(ctx, "record an Event", pod, err)
	return false
}
