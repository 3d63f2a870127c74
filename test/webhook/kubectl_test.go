package webhook_test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

func (s scope) kubectl(input string, args ...string) {
	s.t.Helper()
	dir := s.t.TempDir()
	config := filepath.Join(dir, "kubeconfig")
	s.Succeed(shared.WriteKubeconfig(config, shared.URL, shared.REST.BearerToken))
	cmd := exec.CommandContext(s.t.Context(), tools.Path(s.t, "kubectl"), append([]string{"--kubeconfig", config, "--cache-dir", dir}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	if output, err := cmd.CombinedOutput(); err != nil {
		s.t.Fatalf("kubectl %v: %v\n%s", args, err, output)
	}
}

func TestAWiredPodCanBeAppliedAgain(t *testing.T) {
	s := newScope(t)
	namespace := s.enforce(policy{})
	manifest := func(version string) string {
		return `
apiVersion: v1
kind: Pod
metadata: {name: app, labels: {version: ` + version + `, podcreds.io/wait: 60s}}
spec:
  serviceAccountName: eks
  initContainers: [{name: istio-proxy, image: mesh, restartPolicy: Always}, {name: migrate, image: app}]
  containers:
  - name: app
    image: app
    envFrom: [{configMapRef: {name: env}}]
    env:
    - {name: HTTP_PROXY, value: "http://proxy"}
    - {name: NO_PROXY, value: .svc}
    - {name: QUEUE, value: "sqs.$(AWS_REGION).amazonaws.com"}
    - {name: LAST, value: z}`
	}
	for _, version := range []string{"a", "a", "b"} {
		s.kubectl(manifest(version), "apply", "-n", namespace, "--validate=false", "-f", "-")
	}
	pod := ok(shared.Client.CoreV1().Pods(namespace).Get(t.Context(), "app", metav1.GetOptions{}))(t)
	if bypass := stack.Env(pod.Spec.Containers[0], "NO_PROXY"); bypass != "$(NO_PROXY),127.0.0.1" || pod.Labels["version"] != "b" {
		t.Errorf("NO_PROXY is %q, and the labels are %v", bypass, pod.Labels)
	}
}

func TestACopyGetsTodaysRole(t *testing.T) {
	s := newScope(t)
	namespace := s.enforce(policy{})
	s.Pod(stack.NewPod(namespace, "app", "irsa"))
	account := ok(shared.Client.CoreV1().ServiceAccounts(namespace).Get(t.Context(), "irsa", metav1.GetOptions{}))(t)
	account.Annotations = stack.IRSA("today")
	ok(shared.Client.CoreV1().ServiceAccounts(namespace).Update(t.Context(), account, metav1.UpdateOptions{}))(t)
	wait.For(t, "the new role", func() error {
		pod, err := dryRun(t.Context(), shared, stack.NewPod(namespace, "probe", "irsa"))
		if err == nil && stack.Env(pod.Spec.Containers[0], roleVariable) != awsemu.RoleARN("today") {
			err = errors.New("a new pod has the old one")
		}
		return err
	})
	// The second profile drops the pod's annotations.
	for _, profile := range []string{"legacy", "general"} {
		s.kubectl("", "debug", "-n", namespace, "app", "--copy-to", profile, "--profile", profile, "--image", "shell")
		for _, c := range ok(shared.Client.CoreV1().Pods(namespace).Get(t.Context(), profile, metav1.GetOptions{}))(t).Spec.Containers {
			if role := stack.Env(c, roleVariable); role != awsemu.RoleARN("today") {
				t.Errorf("%s: container %s has the role %q", profile, c.Name, role)
			}
		}
	}
}
