package webhook_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

const mirrorCalls = "podcreds_mirror_calls_total"

// awaitMirrored waits for an account's object to show "origin role", or "" for no object.
func awaitMirrored(t *testing.T, s *stack.Stack, namespace, account, want string) time.Duration {
	t.Helper()
	client, key := ok(kube.NewClient(s.REST))(t), association.MirroredKey(association.Account{Namespace: namespace, Name: account})
	return wait.For(t, fmt.Sprintf("%s to be %q", key, want), func() error {
		var got string
		object, err := kube.Get[association.MirroredObject](t.Context(), client, association.MirroredResource(), key)
		if err == nil {
			got = string(object.Spec.Origin) + " " + strings.TrimPrefix(object.Spec.RoleARN, awsemu.RoleARN(""))
		} else if !apierrors.IsNotFound(err) {
			return err
		}
		return errorIf(got != want, "it is "+got)
	}).Round(100 * time.Millisecond)
}

func mirrorWrites(w *stack.Webhook) (writes int) {
	for _, r := range w.Link.Requests() {
		if r.Method != http.MethodGet && strings.Contains(r.URL.Path, "/mirroredassociations") {
			writes++
		}
	}
	return writes
}

func awaitReport(t *testing.T, s *stack.Stack, what string, holds func(*leaderreport.Webhook) bool) {
	t.Helper()
	wait.For(t, what, func() error {
		lease, err := s.Client.CoordinationV1().Leases(stack.Namespace).Get(t.Context(), leaderreport.Lease, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return errorIf(!holds(ok(leaderreport.Parse(lease.Annotations))(t)), lease.Annotations[leaderreport.Annotation])
	})
}

// checkBudget allows for a call that was held up and then arrived with the next ones.
func checkBudget(t *testing.T, s *stack.Stack, since time.Time) {
	t.Helper()
	calls := s.AWS.Count(func(c awsemu.Call) bool { return strings.HasPrefix(c.Action, "eks:") && c.Time.After(since) })
	seconds := time.Since(since).Seconds()
	t.Logf("%.1f calls a second", float64(calls)/seconds)
	if float64(calls) > 10*seconds+3 {
		t.Errorf("%d calls in %.1f s", calls, seconds)
	}
}

func TestMirrorOfFifty(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{})
	for n := range 49 {
		s.AWS.Associate("shop", fmt.Sprint("app-", n), "app")
	}
	start := time.Now()
	w := s.For(t).Webhook(options())
	for n := range 49 {
		awaitMirrored(t, s, "shop", fmt.Sprint("app-", n), "EKS app")
	}
	long := strings.Repeat("n", 253)
	s.AWS.Associate("shop", long, "first")
	t.Log("create:", awaitMirrored(t, s, "shop", long, "EKS first"))
	s.AWS.Associate("shop", long, "second")
	t.Log("update:", awaitMirrored(t, s, "shop", long, "EKS second"))
	s.AWS.Dissociate("shop", long)
	t.Log("delete:", awaitMirrored(t, s, "shop", long, ""))

	writes := mirrorWrites(w)
	awaitGrowth(t, w, 50, mirrorCalls, "api=DescribePodIdentityAssociation", "outcome=ok")
	checkBudget(t, s, start)
	awaitReport(t, s, "a healthy report", func(r *leaderreport.Webhook) bool {
		return r.Mirror.Associations == 49 && r.Mirror.Error == "" && r.Wiring.AgentURI == s.AgentURL && r.CertificateExpires.After(time.Now())
	})
	if logs := w.Logs(); strings.Contains(logs, `"WARN"`) || strings.Contains(logs, `"ERROR"`) {
		t.Errorf("a healthy leader logs:\n%s", logs)
	}

	s.AWS.PutRole(awsemu.Role{ARN: stack.WebhookRole})
	awaitMetric(t, w, 1, "podcreds_mirror_permission_missing")
	awaitReport(t, s, "the missing permission", func(r *leaderreport.Webhook) bool { return r.Mirror.PermissionMissing })
	if err := w.Ready(t.Context()); err != nil || mirrorWrites(w) != writes {
		t.Errorf("readiness %v; %d writes while nothing changed", err, mirrorWrites(w)-writes)
	}
}

func TestMirrorOfFiveThousand(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{})
	must := s.For(t)
	const size = 4999
	for n := range size {
		s.AWS.Associate(fmt.Sprint("team-", n%100), fmt.Sprint("app-", n), "app")
	}
	// Only the first leader has a raised budget, so that the test need not wait 17 minutes for every role.
	release := ok(tools.BuildStatic(t.Context(), "./cmd/podcreds-webhook"))(t)
	o := options("--eks-qps=2000", "--mirror-interval=1h")
	o.Binary = release
	first, start := must.Webhook(o), time.Now()
	client := ok(kube.NewClient(s.REST))(t)
	described := func() (count int) {
		must.Succeed(kube.List(t.Context(), client, kube.Query{Resource: association.MirroredResource()}, func(o *association.MirroredObject) {
			if o.Spec.RoleARN != "" {
				count++
			}
		}))
		return count
	}
	// Each step has a deadline of its own.
	for goal := 499; goal <= size; goal += 500 {
		wait.For(t, "writes", func() error { return errorIf(mirrorWrites(first) < goal, "too few") })
	}
	wait.For(t, "every role", func() error { return errorIf(described() < size, "some lack one") })
	t.Logf("filled in %s with %d writes", time.Since(start).Round(time.Second), mirrorWrites(first))

	s.AWS.Set(func(settings *awsemu.Settings) {
		settings.Intercept = func(c awsemu.Call) *awsemu.Error {
			if c.Page == 2 {
				return &awsemu.InternalServer
			}
			return nil
		}
	})
	o = options()
	o.Binary = release
	second := must.Webhook(o)
	first.Kill()
	start = time.Now()
	awaitReport(t, s, "the failed page", func(r *leaderreport.Webhook) bool { return r.Mirror.Error != "" })
	s.AWS.Set(func(settings *awsemu.Settings) { settings.Intercept, settings.EKS.Outage = nil, awsemu.Throttling })
	awaitGrowth(t, second, 5, mirrorCalls, "outcome=throttled")
	s.AWS.Set(func(settings *awsemu.Settings) { settings.EKS.Outage = awsemu.Up })
	awaitReport(t, s, "a whole listing", func(r *leaderreport.Webhook) bool { return r.Mirror.Associations == size })
	if writes, left := mirrorWrites(second), described(); writes > 0 || left != size {
		t.Errorf("the new leader made %d writes and left %d objects", writes, left)
	}

	s.AWS.Associate("zz", "new", "new")
	t.Log("create:", awaitMirrored(t, s, "zz", "new", "EKS new"))
	s.AWS.Dissociate("zz", "new")
	t.Log("delete:", awaitMirrored(t, s, "zz", "new", ""))
	checkBudget(t, s, start)
}

func TestDeclaredStatus(t *testing.T) {
	s := newScope(t)
	namespace, client := s.Namespace(nil), ok(kube.NewClient(shared.REST))(t)
	await := func(want string) {
		t.Helper()
		wait.For(t, want, func() error {
			o := ok(kube.Get[association.DeclaredObject](t.Context(), client, association.DeclaredResource(), kube.Key{Namespace: namespace, Name: "app"}))(t)
			c := meta.FindStatusCondition(o.Status.Conditions, "Ready")
			return errorIf(c == nil || string(c.Status)+" "+c.Reason != want || c.ObservedGeneration != o.Metadata.Generation, fmt.Sprint(c))
		})
	}
	s.Succeed(shared.Declare(t.Context(), namespace, "app", "app"))
	await("False NoServiceAccount")
	s.Account(namespace, "app", nil)
	await("True Accepted")
	s.Succeed(shared.Declare(t.Context(), namespace, "app", "other"))
	await("True Accepted")
	s.Apply(`{apiVersion: v1, kind: ServiceAccount, metadata: {name: app, namespace: ` + namespace + `, annotations: {eks.amazonaws.com/role-arn: r}}}`)
	await("False OverriddenByIRSA")
	shared.AWS.Associate(namespace, "app", "app")
	await("False OverriddenByEKS")
	s.Apply(`{apiVersion: podcreds.io/v1alpha1, kind: Association, metadata: {name: app, namespace: ` + namespace + `},
spec: {roleArn: "` + awsemu.RoleARN("app") + `", policy: '{"Statement":[{"Effect":"Allow"]}}'}}`)
	await("False InvalidPolicy")

	writes := 0
	for _, r := range shared.Webhook.Link.Requests() {
		if strings.HasSuffix(r.URL.Path, namespace+"/associations/app/status") {
			writes++
		}
	}
	// Each of the six may meet a conflict while the leader's watch is behind.
	if writes > 12 {
		t.Errorf("%d writes for six conditions", writes)
	}
}
