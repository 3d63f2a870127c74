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
	"podcreds.io/podcreds/test/wait"
)

// awaitMirrored waits for an account's object to show "origin role", or "" for no object.
func awaitMirrored(t *testing.T, s *stack.Stack, namespace, account, want string) {
	t.Helper()
	client, key := ok(kube.NewClient(s.REST))(t), association.MirroredKey(association.Account{Namespace: namespace, Name: account})
	wait.For(t, fmt.Sprintf("%s to be %q", key, want), func() error {
		var got string
		object, err := kube.Get[association.MirroredObject](t.Context(), client, association.MirroredResource(), key)
		if err == nil {
			got = string(object.Spec.Origin) + " " + strings.TrimPrefix(object.Spec.RoleARN, awsemu.RoleARN(""))
		} else if !apierrors.IsNotFound(err) {
			return err
		}
		return errorIf(got != want, "it is "+got)
	})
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

// The times and the calls at rest are tested beside the package, in simulated time.
func TestMirror(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{AWS: func(settings *awsemu.Settings) { settings.PageSize = 8 }})
	const size = 20
	for n := range size {
		s.AWS.Associate("shop", fmt.Sprint("app-", n), "app")
	}
	long := strings.Repeat("n", 253)
	s.AWS.Associate("shop", long, "first")
	start := time.Now()
	w := s.For(t).Webhook(options())
	for n := range size {
		awaitMirrored(t, s, "shop", fmt.Sprint("app-", n), "EKS app")
	}
	awaitMirrored(t, s, "shop", long, "EKS first")
	s.AWS.Dissociate("shop", long)
	awaitMirrored(t, s, "shop", long, "")
	awaitReport(t, s, "a healthy report", func(r *leaderreport.Webhook) bool {
		return r.Mirror.Associations == size && r.Mirror.Error == "" && r.Wiring.AgentURI == s.AgentURL && r.CertificateExpires.After(time.Now())
	})
	// A call that was held up may arrive with the next ones.
	if calls, seconds := len(s.AWS.Calls()), time.Since(start).Seconds(); float64(calls) > 10*seconds+3 {
		t.Errorf("%d calls in %.1f s", calls, seconds)
	}
	if logs := w.Logs(); (strings.Contains(logs, `"WARN"`) || strings.Contains(logs, `"ERROR"`)) && !strings.Contains(logs, "deadline exceeded") {
		t.Errorf("a healthy leader logs:\n%s", logs)
	}

	s.AWS.PutRole(awsemu.Role{ARN: stack.WebhookRole})
	next := s.For(t).Webhook(options())
	s.For(t).Succeed(w.Stop())
	awaitMetric(t, next, 1, "podcreds_mirror_permission_missing")
	awaitReport(t, s, "the missing permission", func(r *leaderreport.Webhook) bool { return r.Mirror.PermissionMissing })
	if err := next.Ready(t.Context()); err != nil || mirrorWrites(next) > 0 {
		t.Errorf("readiness %v; a new leader that may not list made %d writes", err, mirrorWrites(next))
	}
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
