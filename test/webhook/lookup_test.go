package webhook_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
)

const lookups = "podcreds_webhook_lookups_total"

// The limits are the default ones, and for the second half the replica's watches deliver nothing.
func TestThousandAccountsFollowedByTheirPods(t *testing.T) {
	s := newScope(t)
	w := s.replica("--lookup-qps=20")
	namespace := s.namespace()
	for half := range 2 {
		var group errgroup.Group
		group.SetLimit(8)
		for i := range 500 {
			group.Go(func() error {
				name := fmt.Sprint("app-", half, "-", i)
				if err := shared.CreateAccount(t.Context(), namespace, name, stack.IRSA(name)); err != nil {
					return err
				}
				pod, err := dryRun(t.Context(), shared, stack.NewPod(namespace, name, name))
				if err == nil && (ruleOf(pod) != "irsa" || stack.Env(pod.Spec.Containers[0], roleVariable) != awsemu.RoleARN(name)) {
					err = fmt.Errorf("%s was missed: %v", name, pod.Spec.Containers[0].Env)
				}
				return err
			})
		}
		s.Succeed(group.Wait())
		w.Link.StallWatches()
	}
	if found := s.Metrics(w.Program).Sum(lookups, "kind=account", "outcome=found"); found < 500 {
		t.Errorf("only %v accounts were looked up", found)
	}
}

func TestStormDoesNotReopenTheRace(t *testing.T) {
	s := newScope(t)
	w := s.replica("--lookup-qps=1")
	w.Link.StallWatches()
	stormy, quiet := s.namespace(), s.namespace()
	storm := func(from int) {
		var group errgroup.Group
		for i := from; i < from+20; i++ {
			group.Go(func() error {
				name := fmt.Sprint("storm-", i)
				err := shared.CreateAccount(t.Context(), stormy, name, nil)
				if err == nil {
					_, err = dryRun(t.Context(), shared, stack.NewPod(stormy, name, name))
				}
				return err
			})
		}
		s.Succeed(group.Wait())
	}
	for round := range 5 {
		storm(round * 20)
		name := fmt.Sprint("app-", round)
		s.Account(quiet, name, stack.IRSA("old"))
		shared.AWS.Associate(quiet, name, "new")
		wantRule(t, s.Pod(stack.NewPod(quiet, name, name)), "eks")
	}
	metrics := s.Metrics(w.Program)
	if limited, found := metrics.Sum(lookups, "kind=eks", "outcome=limited"), metrics.Sum(lookups, "kind=eks", "outcome=found"); limited == 0 || found != 5 {
		t.Errorf("%v look-ups were limited and %v found", limited, found)
	}
	s.Account(stormy, "new", nil)
	for range 50 {
		if warnings := ok(review(w, stack.NewPod(stormy, "p", "new")))(t).Warnings; len(warnings) > 0 {
			if want := "EKS association of " + stormy + "/new (limited)"; !strings.Contains(warnings[0], want) {
				t.Errorf("the warning is %q", warnings)
			}
			return
		}
	}
	t.Error("no warning for a new account past the limit")
}

func TestFailedLookupsRefuseNoPod(t *testing.T) {
	s := newScope(t)
	w := s.replica()
	w.Link.StallWatches()
	namespace := s.namespace()
	s.Account(namespace, "app", stack.IRSA("app"))
	w.Link.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		broken := strings.Contains(r.URL.Path, "/serviceaccounts/")
		if broken {
			http.Error(w, "etcd is away", http.StatusInternalServerError)
		}
		return broken
	})
	for s.Metrics(w.Program).Sum(lookups, "kind=account", "outcome=circuit_open") == 0 {
		if warnings := ok(review(w, stack.NewPod(namespace, "p", "app")))(t).Warnings; len(warnings) != 1 || !strings.Contains(warnings[0], "could not look up the service account") {
			t.Fatalf("the warnings are %q", warnings)
		}
		if s.Metrics(w.Program).Sum(lookups, "kind=account") > 50 {
			t.Fatal("the circuit stays closed")
		}
	}
	awaitLog(t, w, "etcd is away")
	w.Link.Intercept(nil)
	awaitRule(t, shared, namespace, "app", "irsa")
}

// With its watches stalled, the replica learns everything by look-up, so each count is certain.
func TestCountersMatchAScriptedRun(t *testing.T) {
	s := newScope(t)
	w := s.replica()
	w.Link.StallWatches()
	namespace := s.namespace()
	for name, annotations := range map[string]map[string]string{"eks": nil, "irsa": stack.IRSA("app"), "declared": nil, "plain": nil} {
		s.Account(namespace, name, annotations)
	}
	shared.AWS.Associate(namespace, "eks", "app")
	s.Succeed(shared.Declare(t.Context(), namespace, "declared", "app"))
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
		lookups: 22, lookups + " kind=account outcome=found": 6, lookups + " kind=account outcome=absent": 1,
		lookups + " kind=namespace outcome=found": 6, lookups + " kind=eks outcome=found": 1, lookups + " kind=eks outcome=absent": 5,
		lookups + " kind=declared outcome=found": 1, lookups + " kind=declared outcome=absent": 2,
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
	if logs := w.Logs(); strings.Count(logs, "\n") != 1 {
		t.Errorf("a healthy replica logs more than its start:\n%s", logs)
	}
}
