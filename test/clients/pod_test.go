package clients

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

const (
	account = "app"
	role    = "reader"
	// lifetime is short enough for every client to renew within the test.
	lifetime = 30 * time.Second
)

var s *stack.Stack

func TestMain(m *testing.M) {
	os.Exit(stack.Main(m, stack.Config{
		AWS:     func(settings *awsemu.Settings) { settings.Lifetime = lifetime },
		Webhook: &stack.Options{Flags: []string{"--agent-image=podcreds"}},
	}, &s))
}

// pod is alone in a late-binding namespace, and alone on a node, so that it shares no budget.
type pod struct {
	*stack.Workload
	t     *testing.T
	agent *stack.Agent
}

func newPod(t *testing.T, annotations map[string]string) pod {
	t.Helper()
	must := s.For(t)
	agent, ns := must.Agent(stack.Options{}), must.Namespace(stack.LateBinding())
	must.Account(ns, account, nil)
	spec := stack.NewPod(ns, "app-0", account)
	spec.Annotations, spec.Spec.NodeName = annotations, agent.Node
	// On one machine each node's agent has its own port. The webhook keeps a pod's own value.
	spec.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "AWS_CONTAINER_CREDENTIALS_FULL_URI", Value: agent.URL}}
	return pod{must.Workload(must.Pod(spec)), t, agent}
}

func newGatedPod(t *testing.T) pod {
	t.Helper()
	return newPod(t, map[string]string{"podcreds.io/wait": "60s"})
}

func (p pod) associate() { s.AWS.Associate(p.Pod.Namespace, account, role) }

// exchanges returns the agent's calls to EKS Auth for this pod.
func (p pod) exchanges() []awsemu.Call {
	return slices.DeleteFunc(s.AWS.Calls(awsemu.AssumeRoleForPodIdentity), func(c awsemu.Call) bool { return c.PodUID != string(p.Pod.UID) })
}

// exchangeOf returns the call that issued an identity to this pod, and fails the test if none did.
func (p pod) exchangeOf(identity stack.Identity, err error) awsemu.Call {
	p.t.Helper()
	s.For(p.t).Succeed(err)
	for _, call := range p.exchanges() {
		if session, ok := s.AWS.Session(call.AccessKeyID); ok && session.ARN() == string(identity) && identity.Role() == role {
			return call
		}
	}
	p.t.Fatalf("%q was not issued to this pod", identity)
	return awsemu.Call{}
}

// associateLate runs work, and creates the association that long after AWS first refuses the pod.
func (p pod) associateLate(late time.Duration, work func() error) error {
	p.t.Helper()
	done := make(chan error, 1)
	go func() { done <- work() }()
	wait.For(p.t, "the first request", func() error {
		if len(p.exchanges()) == 0 {
			return errors.New("AWS has had no call")
		}
		return nil
	})
	select {
	case <-time.After(late - time.Since(p.exchanges()[0].Time)):
		p.associate()
		return <-done
	case err := <-done:
		return errors.Join(errors.New("it ended before the association existed"), err)
	}
}

// gate returns a function that runs the init container that the webhook added.
func (p pod) gate() func() error {
	p.t.Helper()
	binary, containers := tools.Binary(p.t, "./cmd/podcreds-agent"), p.Pod.Spec.InitContainers
	if len(containers) != 1 {
		p.t.Fatalf("the pod has %d init containers", len(containers))
	}
	return func() error {
		_, err := p.Run(p.t.Context(), binary, slices.Concat(containers[0].Command, containers[0].Args)[1:]...)
		return err
	}
}
