// Package cli_test runs the podcreds command against a real API server, with the
// real webhook and agent. There is no kubelet: liveView stands in for its port-forward.
package cli_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

var (
	shared *stack.Stack
	// outages holds AWS's answer to every exchange for a namespace.
	outages sync.Map
)

func TestMain(m *testing.M) {
	os.Exit(stack.Main(m, stack.Config{
		Agent: &stack.Options{Flags: []string{"--hold=200ms"}}, Webhook: &stack.Options{Flags: []string{"--mirror-interval=1s"}},
		AWS: func(s *awsemu.Settings) {
			s.Intercept = func(call awsemu.Call) *awsemu.Error {
				stored, _ := outages.Load(call.Namespace)
				if answer, ok := stored.(*awsemu.Error); ok && call.PodUID != "" {
					return answer
				}
				return nil
			}
		},
	}, &shared))
}

// result is how a command ended.
type result struct {
	stdout, stderr string
	code           int
	cpu            time.Duration
}

func (r result) String() string { return fmt.Sprintf("exit code %d\n%s%s", r.code, r.stdout, r.stderr) }

// matches returns an error unless the command ended with the code and printed each text.
func (r result) matches(code int, texts ...string) error {
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			return fmt.Errorf("no %q in: %s", text, r)
		}
	}
	if r.code != code {
		return fmt.Errorf("want exit code %d, got %s", code, r)
	}
	return nil
}

func (r result) want(t testing.TB, code int, texts ...string) result {
	t.Helper()
	if err := r.matches(code, texts...); err != nil {
		t.Fatal(err)
	}
	return r
}

// run runs a program away from the checkout, with only the given variables.
func run(t testing.TB, env []string, program string, args ...string) result {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = t.TempDir(), &stdout, &stderr
	cmd.Env = append([]string{"HOME=" + cmd.Dir, "AWS_EC2_METADATA_DISABLED=true", "GORACE=atexit_sleep_ms=0"}, env...)
	err := cmd.Run()
	if _, ran := errors.AsType[*exec.ExitError](err); err != nil && !ran || strings.Contains(stderr.String(), "DATA RACE") {
		t.Fatal(err, &stderr)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode(), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()}
}

func binary(t testing.TB) string {
	t.Helper()
	return tools.Binary(t, "./cmd/podcreds")
}

func podcredsIn(t testing.TB, s *stack.Stack, args ...string) result {
	t.Helper()
	return run(t, []string{"KUBECONFIG=" + s.Kubeconfig}, binary(t), args...)
}

func podcreds(t testing.TB, args ...string) result {
	t.Helper()
	return podcredsIn(t, shared, args...)
}

func decode[T any](t testing.TB, r result) (report T) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(r.stdout))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&report); err != nil {
		t.Fatalf("%v in: %s", err, r)
	}
	return report
}

// explains waits until explain gives the cause and prints each text, since the mirror, RBAC and Events take a moment.
func explains(t *testing.T, args []string, cause check.Cause, code int, texts ...string) (report explain.Report) {
	t.Helper()
	args = slices.Concat([]string{"explain"}, args)
	wait.For(t, fmt.Sprint(args), func() error {
		if err := podcreds(t, args...).matches(code, texts...); err != nil {
			return err
		}
		r := podcreds(t, append(args, "-o", "json")...)
		if report = decode[explain.Report](t, r); report.Cause != cause {
			return fmt.Errorf("want the cause %q: %s", cause, r)
		}
		return r.matches(code)
	})
	return report
}

// associate gives a new account an EKS association, and waits for the mirror.
func associate(t *testing.T, s *stack.Stack, namespace, account string) {
	t.Helper()
	s.For(t).Account(namespace, account, nil)
	s.AWS.Associate(namespace, account, account)
	awaitMirrored(t, s, namespace, account, awsemu.RoleARN(account))
}

// awaitMirrored waits until the mirror shows a role, or with an empty one no association.
func awaitMirrored(t *testing.T, s *stack.Stack, namespace, account, role string) {
	t.Helper()
	wait.For(t, "the mirror", func() error {
		data, err := s.Client.RESTClient().Get().AbsPath("/apis/podcreds.io/v1alpha1/mirroredassociations", namespace+"."+account).DoRaw(t.Context())
		if role == "" && apierrors.IsNotFound(err) || err == nil && strings.Contains(string(data), `"roleArn":"`+role+`"`) {
			return nil
		}
		return errors.Join(fmt.Errorf("it has %s", data), err)
	})
}

// start does for a pod what a kubelet would.
func start(t testing.TB, s *stack.Stack, pod *corev1.Pod, ready corev1.ConditionStatus) *corev1.Pod {
	t.Helper()
	pod = s.For(t).Pod(pod)
	pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: ready}}
	pod, err := s.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	s.For(t).Succeed(err)
	return pod
}

// systemPod describes an agent's pod, ours or AWS's.
func systemPod(t testing.TB, s *stack.Stack, program, node string) *corev1.Pod {
	t.Helper()
	name := s.Name(program)
	s.For(t).Account(stack.Namespace, name, nil)
	pod := stack.NewPod(stack.Namespace, name, name)
	pod.Spec.NodeName = node
	pod.Labels = map[string]string{"app.kubernetes.io/name": program, "app.kubernetes.io/component": "agent", "app.kubernetes.io/version": "v9.9.9"}
	return pod
}

// tenant returns a user who may read one namespace, as with the role view.
func tenant(t *testing.T, namespace string) string {
	t.Helper()
	shared.For(t).Apply(fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {namespace: %[1]s, name: tenant}
rules:
- {apiGroups: ["", apps, batch, networking.k8s.io], resources: [pods, events, serviceaccounts, namespaces, deployments, networkpolicies], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {namespace: %[1]s, name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: %[1]s}]`, namespace))
	wait.For(t, "the role to apply", func() error {
		return podcreds(t, "explain", "-n", namespace, "--as", namespace, "none").matches(2, "there is no pod")
	})
	return namespace
}
