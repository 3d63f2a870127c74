package repair

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/watches"
)

const (
	evictionsPerSecond = 5
	// The tries on one pod back off from firstRetry to lastRetry, so that a blocked pod leaves the rate to others.
	firstRetry = time.Second
	lastRetry  = 30 * time.Second

	resultEvicted = "evicted"
	resultBlocked = "blocked"
	resultFailed  = "failed"
)

// errMoot means that the pod or the ledger no longer calls for the eviction.
var errMoot = errors.New("the eviction is no longer called for")

// repairOwner evicts those of an owner's pods whose time has come, one in each place.
func (t *term) repairOwner(ctx context.Context, id digest, o *owner) {
	newest, busy := o.newest(), map[digest]bool{}
	for _, m := range o.candidates() {
		state := t.missed[m.key]
		if busy[m.place] || !t.due(state.retryAt) || !t.due(time.Unix(newest[m.place], 0).Add(tick)) {
			continue
		}
		if !t.evictions.Allow() {
			t.due(time.Now().Add(time.Second / evictionsPerSecond))
			return
		}
		busy[m.place] = true
		t.conclude(ctx, m, t.evict(ctx, m, entry{owner: id, place: m.place, pod: digestOf(m.UID), newest: newest[m.place]}))
		// The watch brings the eviction's result. This is in case it does not.
		state.pause = min(lastRetry, max(firstRetry, 2*state.pause))
		state.retryAt = time.Now().Add(state.pause)
		t.due(state.retryAt)
	}
}

func (t *term) conclude(ctx context.Context, m member, err error) {
	switch {
	case err == nil:
		t.results.WithLabelValues(resultEvicted).Inc()
		t.config.Log.InfoContext(ctx, "evicted a missed pod", "pod", m.key.String(), "reason", m.verdict)
		because := map[eviction.Verdict]string{eviction.Failing: "it keeps failing", eviction.Young: "it is new"}[m.verdict]
		t.record(ctx, m.key, t.missed[m.key], report.ReasonRepaired, "Evicted because "+because+" and is not wired for AWS credentials. Its replacement will be.")
	case errors.Is(err, errMoot) || apierrors.IsNotFound(err) || apierrors.IsConflict(err):
	case errors.Is(err, errLastTry) || apierrors.IsTooManyRequests(err):
		t.results.WithLabelValues(resultBlocked).Inc()
	// That is how the API server reports a webhook that it cannot reach, and a pod with two disruption budgets.
	case apierrors.IsInternalError(err):
		t.results.WithLabelValues(resultBlocked).Inc()
		t.warn(ctx, "evict the pod", m.key, err)
	default:
		t.results.WithLabelValues(resultFailed).Inc()
		t.warn(ctx, "evict the pod", m.key, err)
	}
}

// evict reads the pod afresh and names that version in the eviction, so a pod that has just become Ready is never hit.
func (t *term) evict(ctx context.Context, m member, e entry) error {
	now, version, err := t.watches.ReadPod(ctx, m.key)
	if err != nil {
		return err
	}
	if now != m.Pod {
		return errMoot
	}
	if controller := m.Template.Value().Controller; eviction.IsJob(controller) {
		if err := t.checkJob(ctx, kube.Key{Namespace: m.key.Namespace, Name: controller.Name}); err != nil {
			return err
		}
	}
	// A dry run spares the ledger a write for each try that a budget blocks.
	if err := t.post(ctx, m, version, []string{metav1.DryRunAll}); err != nil {
		return err
	}
	if err := t.ledger.add(ctx, e); err != nil {
		return err
	}
	return t.post(ctx, m, version, nil)
}

// post labels the eviction. The chart sends those with the label, and no others, through a fail-closed
// admission entry, so one succeeds only while the API server can have the replacement wired.
func (t *term) post(ctx context.Context, m member, version string, dryRun []string) error {
	preconditions := metav1.NewUIDPreconditions(m.UID)
	preconditions.ResourceVersion = &version
	return kube.Post(ctx, t.config.Client, kube.Target{Resource: watches.PodResource(), Key: m.key, Subresource: "eviction"}, struct {
		metav1.TypeMeta
		Metadata      metav1.ObjectMeta    `json:"metadata"`
		DeleteOptions metav1.DeleteOptions `json:"deleteOptions"`
	}{
		metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		metav1.ObjectMeta{Namespace: m.key.Namespace, Name: m.key.Name, Labels: map[string]string{wiring.RepairLabel: "true"}},
		metav1.DeleteOptions{Preconditions: preconditions, DryRun: dryRun},
	})
}
