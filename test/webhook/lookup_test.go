package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/stack"
)

const lookups = "podcreds_webhook_lookups_total"

// wantRuleOrWarning holds on any machine: a look-up may run out of time, but never in silence.
func wantRuleOrWarning(ctx context.Context, s *stack.Stack, pod *corev1.Pod, want string) error {
	admitted, warnings, err := s.Admit(ctx, pod)
	if err == nil && ruleOf(admitted) != want && !slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, "could not look up") }) {
		err = fmt.Errorf("pod %s has rule %q and no warning, want %q", pod.Name, ruleOf(admitted), want)
	}
	return err
}

// The replica's watches deliver nothing, so only its look-ups can find what is created.
func TestLookupsFindWhatTheCachesLack(t *testing.T) {
	s := newScope(t)
	w := s.replica()
	namespace := s.namespace()
	w.Link.StallWatches()
	var group errgroup.Group
	group.SetLimit(16)
	for i := range 150 {
		group.Go(func() (err error) {
			name, rule := fmt.Sprint("app-", i), []string{"irsa", "eks", "declared"}[i%3]
			annotations := stack.IRSA(name)
			switch rule {
			case "eks":
				shared.AWS.Associate(namespace, name, name)
			case "declared":
				annotations, err = nil, shared.Declare(t.Context(), namespace, name, name)
			}
			if err = errors.Join(err, shared.CreateAccount(t.Context(), namespace, name, annotations)); err != nil {
				return err
			}
			return wantRuleOrWarning(t.Context(), shared, stack.NewPod(namespace, name, name), rule)
		})
	}
	s.Succeed(group.Wait())
	for _, kind := range []string{"account", "eks", "declared"} {
		if s.Metrics(w.Program).Sum(lookups, "kind="+kind, "outcome=found") == 0 {
			t.Errorf("no look-up of kind %s found anything", kind)
		}
	}
}

func TestFailedLookupsWarnAndRefuseNoPod(t *testing.T) {
	s := newScope(t)
	namespace := s.namespace()
	s.Account(namespace, "old", nil)
	w := s.replica()
	w.Link.StallWatches()
	s.Account(namespace, "app", stack.IRSA("app"))
	w.Link.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		broken := strings.Contains(r.URL.Path, "/namespaces/"+namespace+"/")
		if broken {
			http.Error(w, "etcd is away", http.StatusInternalServerError)
		}
		return broken
	})
	for account, want := range map[string]string{"app": "the service account " + namespace + "/app", "old": "the Association " + namespace + "/old"} {
		if warnings := ok(review(w, stack.NewPod(namespace, "p", account)))(t).Warnings; len(warnings) == 0 || !strings.Contains(warnings[0], "could not look up "+want) {
			t.Errorf("the warnings are %q", warnings)
		}
	}
	awaitLog(t, w, "etcd is away")
	w.Link.Intercept(nil)
	awaitRule(t, shared, namespace, "app", "irsa")
}

func TestCountersMatchAScriptedRun(t *testing.T) {
	s := newScope(t)
	namespace := s.namespace()
	for name, annotations := range map[string]map[string]string{"eks": nil, "irsa": stack.IRSA("app"), "declared": nil, "plain": nil} {
		s.Account(namespace, name, annotations)
	}
	s.Succeed(shared.AwaitMirrored(t.Context(), shared.AWS.Associate(namespace, "eks", "app").ID))
	s.Succeed(shared.Declare(t.Context(), namespace, "declared", "app"))
	// It starts with all of that in its caches, so each count is certain.
	w := s.replica()
	for i, step := range []struct{ account, label, rule string }{
		{"eks", "app", "eks"}, {"irsa", "app", "irsa"}, {"irsa", "app", "irsa"}, {"declared", "app", "declared"},
		{"plain", "podcreds.io/late-binding", "late-binding"}, {"plain", "app", ""},
		{"eks", "eks.amazonaws.com/skip-pod-identity-webhook", ""},
	} {
		pod := stack.NewPod(namespace, fmt.Sprint("pod-", i), step.account)
		pod.Labels = map[string]string{step.label: "true"}
		wantRule(t, s.Pod(pod), step.rule)
	}
	ok(review(w, stack.NewPod(namespace, "p", "nobody")))(t)
	_, _, err := send(w, "application/json", strings.NewReader("{"))
	s.Succeed(err)

	const admissions = "podcreds_webhook_admissions_total"
	for series, want := range map[string]float64{
		admissions: 8, admissions + " rule=eks": 1, admissions + " rule=irsa": 2, admissions + " rule=declared": 1,
		admissions + " rule=late-binding": 1, admissions + " rule=none": 2, admissions + " rule=skipped": 1,
		lookups + " kind=account": 1, lookups + " kind=namespace": 0, lookups + " kind=eks": 4, lookups + " kind=declared": 2, lookups + " kind=expected": 2,
		lookups + " outcome=found":                                    0,
		"pod_identity_webhook_pod_count method=container_credentials": 3, "pod_identity_webhook_pod_count method=sts_web_identity": 2,
		"pod_identity_webhook_missing_sa_count": 1, "http_request_count": 9, "http_request_count verb=POST path=/mutate code=400": 1,
		"podcreds_build_info component=webhook": 1, "podcreds_webhook_leader": 0, "podcreds_mirror_calls_total": 0,
		"podcreds_mirror_age_seconds": 0, "podcreds_mirror_permission_missing": 0, "podcreds_unwired_pods": 0, "podcreds_repairs_total": 0,
	} {
		fields := strings.Fields(series)
		if err := metricIs(t.Context(), w, want, fields[0], fields[1:]...); err != nil {
			t.Error(err)
		}
	}
	// Only a machine so busy that calls time out gives a replica more to say.
	if logs := w.Logs(); strings.Count(logs, "\n") != 1 && !strings.Contains(logs, "deadline exceeded") {
		t.Errorf("a healthy replica logs more than its start:\n%s", logs)
	}
}
