package webhook_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

func clusterAssociation(name, spec string) string {
	return `{apiVersion: podcreds.io/v1alpha1, kind: ClusterAssociation, metadata: {name: ` + name + `}, spec: {` + spec + `}}`
}

func TestTheCRDRefusesBadPatterns(t *testing.T) {
	s := newScope(t)
	const names, role = `namespaces: [nowhere-*], serviceAccounts: [a], `, `roleArn: "arn:aws:iam::111122223333:role/a", `
	policy := func(resource string) string {
		return names + role + fmt.Sprintf(`policy: '{"Statement":[{"Resource":%s}]}'`, resource)
	}
	for spec, says := range map[string]string{
		`namespaces: ["a.*"], serviceAccounts: [a], ` + role:        "* as the only wildcard",
		`namespaces: [a], serviceAccounts: ["[ab]"], ` + role:       "* as the only wildcard",
		`namespaces: ["A "], serviceAccounts: [a], ` + role:         "lower-case",
		`namespaces: [], serviceAccounts: [a], ` + role:             "spec.namespaces",
		names + `roleArn: "arn:aws:iam::111122223333:role/${name}"`: "${namespace} and ${serviceAccount}",
		names + role + `sessionName: "${serviceaccount}"`:           "${namespace} and ${serviceAccount}",
		policy(`"${pod}"`):     "${namespace} and ${serviceAccount}",
		policy(`${namespace}`): "must be a JSON policy",
		policy(`"s3/${namespace}/${serviceAccount}/${aws:userid}${*}"`):                      "",
		names + `roleArn: "arn:aws:iam::${namespace}:role/${serviceAccount}/a-${namespace}"`: "",
	} {
		err := shared.Apply(t.Context(), []byte(clusterAssociation(s.name, spec)))
		if (err == nil) != (says == "") || err != nil && !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", spec, err)
		}
	}
}

// It has its own cluster, since patterns reach every namespace.
func TestClusterAssociations(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{Agent: &stack.Options{}, Webhook: new(options())})
	must := s.For(t)
	for _, namespace := range []string{"preview-1", "other"} {
		must.Succeed(s.CreateNamespace(t.Context(), namespace, nil))
	}
	long := "api-" + strings.Repeat("x", 60)
	for _, name := range []string{"preview-1/api", "preview-1/api-own", "preview-1/default", "preview-1/" + long, "other/api", "kube-system/api"} {
		namespace, name, _ := strings.Cut(name, "/")
		must.Account(namespace, name, nil)
	}
	for _, role := range []string{"preview-1-api", "second", "own"} {
		s.AWS.PutRole(awsemu.Role{ARN: role, TrustAccounts: []string{"preview-*/api*"}})
	}
	previews := func(namespaces, role string) {
		must.Apply(clusterAssociation("previews", fmt.Sprintf(`namespaces: [%q], serviceAccounts: ["*"], roleArn: %q`, namespaces, awsemu.RoleARN(role))))
	}
	awaitRole := func(pod *corev1.Pod, role string) {
		t.Helper()
		token := must.Token(pod)
		wait.For(t, "the role "+role, func() error {
			if reply := must.Fetch(s.Agent, token); reply.OK() != (role != "") || reply.OK() && must.Session(s.Agent, token).RoleARN != awsemu.RoleARN(role) {
				return fmt.Errorf("the agent answers %s", reply)
			}
			return nil
		})
	}

	// Look-ups find a new object and a changed one, past a watch that hears nothing.
	missed := must.Pod(stack.NewPod("preview-1", "missed", "api"))
	s.Webhook.Link.StallWatches()
	previews("elsewhere-*", "unused")
	wantRule(t, must.Pod(stack.NewPod("preview-1", "early", "api")), "")
	previews("preview-*", "${namespace}-${serviceAccount}")
	pod := must.Pod(stack.NewPod("preview-1", "first", "api"))
	wantRule(t, pod, "declared")
	onFargate := stack.NewPod("preview-1", "fargate", "api")
	onFargate.Spec.SchedulerName = "fargate-scheduler"
	if role := stack.Env(must.Pod(onFargate).Spec.Containers[0], roleVariable); role != awsemu.RoleARN("preview-1-api") {
		t.Errorf("on Fargate the role is %q", role)
	}
	awaitRole(pod, "preview-1-api")
	s.Webhook.Link.Heal()

	onHost := stack.NewPod("preview-1", "host", "api")
	onHost.Spec.HostNetwork = true
	onHost = must.Pod(onHost)
	for _, left := range []*corev1.Pod{onHost, must.Pod(stack.NewPod("preview-1", "default", "default")), must.Pod(stack.NewPod("other", "other", "api"))} {
		wantRule(t, left, "")
	}
	awaitRole(onHost, "")
	must.Succeed(s.Declare(t.Context(), "preview-1", "api-own", "own"))
	awaitRole(must.Pod(stack.NewPod("preview-1", "own", "api-own")), "own")

	refused := must.Pod(stack.NewPod("preview-1", "refused", long))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { _, _ = s.Agent.Fetch(ctx, must.Token(refused)) }()
	for pod, says := range map[*corev1.Pod]string{refused: "has 74 characters", missed: "NotWired"} {
		wait.For(t, "an Event that says "+says, func() error {
			events, err := s.Events(t.Context(), pod)
			if !strings.Contains(fmt.Sprint(events), says) {
				return fmt.Errorf("there are %v: %w", events, err)
			}
			return nil
		})
	}
	cancel()
	wait.For(t, "the status", func() error {
		var o association.ClusterObject
		text, err := s.Client.RESTClient().Get().AbsPath("/apis/podcreds.io/v1alpha1/clusterassociations/previews").DoRaw(t.Context())
		if json.Unmarshal(text, &o) != nil || o.Status.ServiceAccounts != 2 || o.Status.Conditions[0].Reason != "InvalidName" {
			return fmt.Errorf("it is %+v: %w", o.Status, err)
		}
		return nil
	})

	for name, says := range map[string]string{
		"first": "ClusterAssociation previews gives " + awsemu.RoleARN("preview-1-api"), "refused": "has 74 characters", "fargate": "it uses web identity", "host": "not wired",
	} {
		// It exits with 1 for a problem.
		text, _ := exec.CommandContext(t.Context(), tools.Binary(t, "./cmd/podcreds"), "--kubeconfig", s.Kubeconfig, "-n", "preview-1", "explain", name).CombinedOutput()
		if !strings.Contains(string(text), says) || name == "host" && strings.Contains(string(text), "ClusterAssociation previews") {
			t.Errorf("explain %s lacks %q:\n%s", name, says, text)
		}
	}

	previews("*", "second")
	awaitRole(pod, "second")
	wantRule(t, must.Pod(stack.NewPod("kube-system", "system", "api")), "")
	must.Succeed(s.Client.RESTClient().Delete().AbsPath("/apis/podcreds.io/v1alpha1/clusterassociations/previews").Do(t.Context()).Error())
	awaitRole(pod, "")

	// Of many, a look-up reads the number first.
	for i := range 30 {
		must.Apply(clusterAssociation(fmt.Sprint("filler-", i), `namespaces: [none], serviceAccounts: [none], roleArn: "`+awsemu.RoleARN("unused")+`"`))
	}
	wait.For(t, "a look-up that only counts", func() error {
		awaitRule(t, s, "other", "api", "")
		if !slices.ContainsFunc(s.Webhook.Link.Requests(), func(r stack.Request) bool {
			return strings.HasSuffix(r.URL.Path, "/clusterassociations") && r.URL.Query().Get("limit") == "1"
		}) {
			return errors.New("there was none")
		}
		return nil
	})
	s.Webhook.Link.StallWatches()
	previews("other", "second")
	wantRule(t, must.Pod(stack.NewPod("other", "among-many", "api")), "declared")
}
