// Package agent_test tries the agent's binary from outside, against a real API server.
package agent_test

import (
	"errors"
	"fmt"
	"os"
	"path"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/agent/token/tokentest"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

var (
	shared *stack.Stack
	// interceptors holds a function for each namespace whose calls to AWS a test wants to see.
	interceptors sync.Map
)

func TestMain(m *testing.M) {
	os.Exit(stack.Main(m, stack.Config{AWS: func(s *awsemu.Settings) {
		s.Intercept = func(call awsemu.Call) *awsemu.Error {
			stored, _ := interceptors.Load(call.Namespace)
			if intercept, ok := stored.(func() *awsemu.Error); ok {
				return intercept()
			}
			return nil
		}
	}}, &shared))
}

// node is a test's own agent and namespace.
type node struct {
	stack.Must
	t         *testing.T
	s         *stack.Stack
	agent     *stack.Agent
	namespace string
}

func newNode(t *testing.T, s *stack.Stack, options stack.Options) *node {
	t.Helper()
	must := s.For(t)
	return &node{Must: must, t: t, s: s, agent: must.Agent(options), namespace: must.Namespace(nil)}
}

// released is for tests of memory, which the race detector would multiply.
func released(t *testing.T) string {
	t.Helper()
	binary, err := tools.BuildStatic(t.Context(), "./cmd/podcreds-agent")
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// pod makes a pod with an account of the same name. A role gives that account an EKS association.
func (n *node) pod(name, role string) (*corev1.Pod, string) {
	n.t.Helper()
	if role != "" {
		n.s.AWS.Associate(n.namespace, name, role)
	}
	n.Account(n.namespace, name, nil)
	return n.podOf(name, name)
}

func (n *node) podOf(name, account string) (*corev1.Pod, string) {
	n.t.Helper()
	pod := n.Pod(n.spec(name, account))
	return pod, n.Token(pod)
}

func (n *node) spec(name, account string) *corev1.Pod {
	pod := stack.NewPod(n.namespace, name, account)
	pod.Spec.NodeName = n.agent.Node
	return pod
}

// claims are those that the API server would give the pod.
func (n *node) claims(pod *corev1.Pod) tokentest.Claims {
	c := tokentest.NewClaims(pod.Spec.ServiceAccountName, pod.Name)
	c.Issuer, c.Subject = controlplane.Issuer, "system:serviceaccount:"+pod.Namespace+":"+pod.Spec.ServiceAccountName
	c.Kubernetes.Namespace, c.Kubernetes.Node.Name, c.Kubernetes.Pod.UID = pod.Namespace, pod.Spec.NodeName, string(pod.UID)
	return c
}

func (n *node) intercept(with func() *awsemu.Error) { interceptors.Store(n.namespace, with) }

func (n *node) upstreamDown() {
	n.intercept(func() *awsemu.Error { return &awsemu.ServiceUnavailable })
}

func (n *node) calls(account string) int {
	return n.s.AWS.Count(func(c awsemu.Call) bool { return c.Namespace == n.namespace && c.ServiceAccount == account })
}

// outcome is the name of the reply's role, or else its status and code.
func (n *node) outcome(reply stack.Reply) string {
	if session, ok := n.s.AWS.Session(reply.AccessKeyID); ok {
		return path.Base(session.RoleARN)
	}
	return fmt.Sprint(reply.Status, " ", reply.Code)
}

// expect checks one answer, and that a refusal's message has each of the words.
func (n *node) expect(token, want string, words ...string) stack.Reply {
	n.t.Helper()
	reply := n.Fetch(n.agent, token)
	if got := n.outcome(reply); got != want {
		n.t.Errorf("got %s (%s), want %s", got, reply, want)
	}
	for _, word := range words {
		if !strings.Contains(reply.Message, word) {
			n.t.Errorf("the message lacks %q: %s", word, reply.Message)
		}
	}
	return reply
}

// await asks until the answer is the one wanted, and logs how long that took.
func (n *node) await(token, want string) {
	n.t.Helper()
	took := wait.For(n.t, want, func() error {
		if reply := n.Fetch(n.agent, token); n.outcome(reply) != want {
			return errors.New(n.outcome(reply) + ": " + reply.String())
		}
		return nil
	})
	n.t.Logf("%s after %s", want, took)
}

func (n *node) metric(name string, labels ...string) int {
	n.t.Helper()
	return int(n.Metrics(n.agent.Program).Sum(name, labels...))
}

func (n *node) awaitMetric(name string, ok func(int) bool, labels ...string) {
	n.t.Helper()
	wait.For(n.t, name, func() error {
		if value := n.metric(name, labels...); !ok(value) {
			return fmt.Errorf("it is %d", value)
		}
		return nil
	})
}

func is(want int) func(int) bool { return func(got int) bool { return got == want } }

// awaitKeys waits until the agent checks tokens itself.
func (n *node) awaitKeys() {
	n.t.Helper()
	wait.For(n.t, "the agent to have the keys", func() error {
		_, err := os.Stat(path.Join(n.agent.StateDir, "keys"))
		return err
	})
}
