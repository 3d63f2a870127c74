package stack

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/wait"
)

// Must offers a Stack's common steps in a form that fails the test.
type Must struct {
	t testing.TB
	s *Stack
}

// For binds the stack to a test. Use the result only on that test's goroutine.
func (s *Stack) For(t testing.TB) Must { return Must{t, s} }

// Succeed fails the test if err is not nil.
func (m Must) Succeed(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// Namespace creates a namespace with a new name, and returns that.
func (m Must) Namespace(labels map[string]string) string {
	m.t.Helper()
	name := m.s.Name("ns")
	m.Succeed(m.s.CreateNamespace(m.t.Context(), name, labels))
	return name
}

// Account is CreateAccount.
func (m Must) Account(namespace, name string, annotations map[string]string) {
	m.t.Helper()
	m.Succeed(m.s.CreateAccount(m.t.Context(), namespace, name, annotations))
}

// Apply is the control plane's Apply.
func (m Must) Apply(manifest string) {
	m.t.Helper()
	m.Succeed(m.s.Apply(m.t.Context(), []byte(manifest)))
}

// Pod is CreatePod.
func (m Must) Pod(pod *corev1.Pod) *corev1.Pod {
	m.t.Helper()
	pod, err := m.s.CreatePod(m.t.Context(), pod)
	m.Succeed(err)
	return pod
}

// Token is PodToken.
func (m Must) Token(pod *corev1.Pod) string {
	m.t.Helper()
	token, err := m.s.PodToken(m.t.Context(), pod)
	m.Succeed(err)
	return token
}

// Workload is NewWorkload.
func (m Must) Workload(pod *corev1.Pod) *Workload {
	m.t.Helper()
	w, err := m.s.NewWorkload(m.t.Context(), pod)
	m.Succeed(err)
	return w
}

// Agent starts an agent that ends with the test. Unless o names one, it gets a node of its own.
func (m Must) Agent(o Options) *Agent {
	m.t.Helper()
	if o.Node == "" {
		o.Node = m.s.Name("own-node")
	}
	a, err := m.s.StartAgent(m.t.Context(), o)
	m.Succeed(err)
	m.t.Cleanup(a.Kill)
	return a
}

// Webhook starts a replica that ends with the test. It does not register it.
func (m Must) Webhook(o Options) *Webhook {
	m.t.Helper()
	w, err := m.s.StartWebhook(m.t.Context(), o)
	m.Succeed(err)
	m.t.Cleanup(w.Kill)
	return w
}

// Fetch makes one credential request, which may be refused.
func (m Must) Fetch(a *Agent, token string) Reply {
	m.t.Helper()
	reply, err := a.Fetch(m.t.Context(), token)
	m.Succeed(err)
	return reply
}

// Session asks until the agent serves credentials, and returns AWS's record of them.
func (m Must) Session(a *Agent, token string) awsemu.Session {
	m.t.Helper()
	var reply Reply
	wait.For(m.t, "credentials", func() (err error) {
		if reply, err = a.Fetch(m.t.Context(), token); err == nil && !reply.OK() {
			err = errors.New(reply.String())
		}
		return err
	})
	session, ok := m.s.AWS.Session(reply.AccessKeyID)
	if !ok {
		m.t.Fatalf("AWS never issued %s", reply.AccessKeyID)
	}
	return session
}

// Metrics scrapes a program.
func (m Must) Metrics(p *Program) Metrics {
	m.t.Helper()
	metrics, err := p.Metrics(m.t.Context())
	m.Succeed(err)
	return metrics
}
