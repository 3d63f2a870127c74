// Package webhook_test runs the real podcreds-webhook behind a real API server.
package webhook_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const (
	uriVariable  = "AWS_CONTAINER_CREDENTIALS_FULL_URI"
	roleVariable = "AWS_ROLE_ARN"
	stampKey     = "podcreds.io/wired"
	// scopeLabel ties a namespace to the webhook configurations of one test.
	scopeLabel = "test/scope"
)

// shared has one registered replica, which leads, for namespaces with no scope.
var shared *stack.Stack

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) (code int) {
	ctx := context.Background()
	s, err := stack.Start(ctx, stack.Config{Webhook: new(options())})
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	shared = s
	c := s.Webhook.Configuration()
	c.Webhooks[0].NamespaceSelector = &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
		{Key: scopeLabel, Operator: metav1.LabelSelectorOpDoesNotExist},
	}}
	if err = s.Register(ctx, c); err == nil {
		err = wait.Until(ctx, "a leader", func() error { return metricIs(ctx, s.Webhook, 1, "podcreds_webhook_leader") })
	}
	if err == nil {
		code = m.Run()
	}
	if err = errors.Join(err, s.Close()); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

func options(flags ...string) stack.Options {
	return stack.Options{Flags: append([]string{"--shutdown-delay=0s", "--agent-image=podcreds:test"}, flags...)}
}

// scope is a test's own share of the shared cluster.
type scope struct {
	stack.Must
	t    *testing.T
	name string
}

func newScope(t *testing.T) scope {
	t.Parallel()
	return scope{shared.For(t), t, shared.Name("scope")}
}

// register confines a configuration to the scope. Its name keeps its place in the order.
func (s scope) register(c *registrationv1.MutatingWebhookConfiguration) {
	s.t.Helper()
	c.Name += "-" + s.name
	for i := range c.Webhooks {
		c.Webhooks[i].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{scopeLabel: s.name}}
	}
	s.Succeed(shared.Register(s.t.Context(), c))
}

func (s scope) serve(name string, handler http.Handler) {
	s.t.Helper()
	c, err := shared.ServeWebhook(name, handler)
	s.Succeed(err)
	s.register(c)
}

// replica starts a webhook that sees only the scope's pods.
func (s scope) replica(flags ...string) *stack.Webhook {
	s.t.Helper()
	w := s.Webhook(options(flags...))
	s.register(w.Configuration())
	return w
}

// namespace takes labels as keys and values in turn.
func (s scope) namespace(labels ...string) string {
	s.t.Helper()
	all := map[string]string{scopeLabel: s.name}
	for i := 0; i < len(labels); i += 2 {
		all[labels[i]] = labels[i+1]
	}
	return s.Namespace(all)
}

func ok[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// ruleOf returns the rule in a pod's annotation, or "" for an unchanged pod.
func ruleOf(pod *corev1.Pod) string {
	rule, _, _ := strings.Cut(strings.TrimPrefix(pod.Annotations[stampKey], "rule="), ",")
	return rule
}

func wantRule(t *testing.T, pod *corev1.Pod, want string) {
	t.Helper()
	if got := ruleOf(pod); got != want {
		t.Errorf("pod %s has rule %q, want %q", pod.Name, got, want)
	}
}

func dryRun(ctx context.Context, s *stack.Stack, pod *corev1.Pod) (*corev1.Pod, error) {
	return s.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// awaitRule waits until a new pod of the account would get the rule.
func awaitRule(t *testing.T, s *stack.Stack, namespace, account, want string) {
	t.Helper()
	wait.For(t, fmt.Sprintf("rule %q for %s/%s", want, namespace, account), func() error {
		pod, err := dryRun(t.Context(), s, stack.NewPod(namespace, "probe", account))
		if err == nil && ruleOf(pod) != want {
			err = fmt.Errorf("the rule is %q", ruleOf(pod))
		}
		return err
	})
}

func metricIs(ctx context.Context, w *stack.Webhook, want float64, name string, labels ...string) error {
	metrics, err := w.Metrics(ctx)
	if got := metrics.Sum(name, labels...); err == nil && (got != want || metrics[name] == nil) {
		err = fmt.Errorf("%s%v is %v, want %v", name, labels, got, want)
	}
	return err
}

func awaitMetric(t *testing.T, w *stack.Webhook, want float64, name string, labels ...string) {
	t.Helper()
	wait.For(t, name, func() error { return metricIs(t.Context(), w, want, name, labels...) })
}

// send posts a body straight to a replica.
func send(w *stack.Webhook, contentType string, body io.Reader) (status int, text string, err error) {
	response, err := w.HTTP.Post(w.URL, contentType, body)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	return response.StatusCode, string(data), err
}

func review(w *stack.Webhook, pod *corev1.Pod) (*admissionv1.AdmissionResponse, error) {
	body, err := json.Marshal(admissionv1.AdmissionReview{Request: &admissionv1.AdmissionRequest{
		UID: "u", Namespace: pod.Namespace, Operation: admissionv1.Create, Object: runtime.RawExtension{Object: pod},
	}})
	if err != nil {
		return nil, err
	}
	status, text, err := send(w, "application/json", bytes.NewReader(body))
	var reply admissionv1.AdmissionReview
	if err != nil || json.Unmarshal([]byte(text), &reply) != nil || !reply.Response.Allowed {
		return nil, errors.Join(err, fmt.Errorf("status %d: %s", status, text))
	}
	return reply.Response, nil
}
