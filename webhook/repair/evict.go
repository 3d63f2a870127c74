package repair

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

const (
	evictionsPerSecond = 1
	evictionBurst      = 5
	// retryAfter spaces the tries on one pod, so that a blocked pod leaves the rate to others.
	retryAfter = 10 * time.Second

	resultEvicted = "evicted"
	resultBlocked = "blocked"
	resultFailed  = "failed"

	// The chart sends evictions with this label, and no others, through this fail-closed admission
	// entry. One then succeeds only while the API server can have the replacement wired.
	evictionLabel = "podcreds.io/repair"
	evictionEntry = "repair.podcreds.io"
)

// errMoot means that the pod or the ledger no longer calls for the eviction.
var errMoot = errors.New("the eviction is no longer called for")

func (t *term) evictSome(ctx context.Context, found []missed) {
	for _, m := range found {
		state := t.progress[m.uid]
		if !m.evictable || t.ledger.has(m.failing) || time.Now().Before(state.retryAt) {
			continue
		}
		if !t.evictions.Allow() {
			return
		}
		switch err := t.evict(ctx, m); {
		case err == nil:
			t.results.WithLabelValues(resultEvicted).Inc()
			t.config.Log.InfoContext(ctx, "evicted an unwired pod", "pod", m.key.String())
			t.record(ctx, m, report.ReasonRepaired, "Evicted because it keeps failing and is not wired for AWS credentials. Its replacement will be.")
			continue
		case errors.Is(err, errMoot) || apierrors.IsNotFound(err) || apierrors.IsConflict(err):
			continue
		case apierrors.IsTooManyRequests(err):
			t.results.WithLabelValues(resultBlocked).Inc()
		case unreachable(err):
			t.results.WithLabelValues(resultBlocked).Inc()
			t.config.Log.InfoContext(ctx, "a repair waits until the API server reaches the webhook", "pod", m.key.String(), "error", err)
		default:
			t.results.WithLabelValues(resultFailed).Inc()
			t.warn(ctx, "evict the pod", m.key, err)
		}
		state.retryAt = time.Now().Add(retryAfter)
		t.progress[m.uid] = state
	}
}

// evict judges the pod afresh and names that version in the eviction, so a pod
// that has just become Ready is never hit. The ledger is written first: a crash
// can then lose a repair, but cannot repeat one.
func (t *term) evict(ctx context.Context, m missed) error {
	object, err := kube.Get[podObject](ctx, t.config.Client, podResource(), m.key)
	if err != nil {
		return err
	}
	if now, kept := t.reduce(object); !kept || now != m.pod {
		return errMoot
	}
	version := object.Identity().ResourceVersion
	// A dry run spares the ledger two writes for each try that a budget blocks.
	if err := t.post(ctx, m, version, []string{metav1.DryRunAll}); err != nil {
		return err
	}
	if err := t.ledger.add(ctx, m.failing); err != nil {
		return err
	}
	err = t.post(ctx, m, version, nil)
	if apierrors.IsTooManyRequests(err) || apierrors.IsConflict(err) || apierrors.IsNotFound(err) || unreachable(err) {
		// Only after a clear refusal is it certain that nothing was evicted.
		if undo := t.ledger.remove(ctx, m.failing); undo != nil {
			t.warn(ctx, "take a refused eviction off the ledger", m.key, undo)
		}
	}
	return err
}

// unreachable goes by the message, since the API server gives a failed call no reason of its own.
func unreachable(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), strconv.Quote(evictionEntry))
}

func (t *term) post(ctx context.Context, m missed, version string, dryRun []string) error {
	preconditions := metav1.NewUIDPreconditions(m.uid)
	preconditions.ResourceVersion = &version
	// The typed client would sit out a budget's Retry-After ten times.
	return t.config.Clientset.PolicyV1().RESTClient().Post().MaxRetries(0).
		AbsPath("/api/v1/namespaces", m.key.Namespace, "pods", m.key.Name, "eviction").
		Body(&policyv1.Eviction{
			ObjectMeta:    metav1.ObjectMeta{Namespace: m.key.Namespace, Name: m.key.Name, Labels: map[string]string{evictionLabel: "true"}},
			DeleteOptions: &metav1.DeleteOptions{Preconditions: preconditions, DryRun: dryRun},
		}).Do(ctx).Error()
}
