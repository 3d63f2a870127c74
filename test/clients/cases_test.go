package clients

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

// TestLateAssociation runs alone, one client at a time, because some give up within seconds.
func TestLateAssociation(t *testing.T) {
	for _, c := range allClients(t) {
		t.Run(c.name, func(t *testing.T) {
			p := newPod(t, nil)
			call := c.start(t, p.Workload)
			var identity stack.Identity
			err := p.associateLate(200*time.Millisecond, func() (err error) {
				identity, err = call()
				return err
			})
			p.exchangeOf(identity, err)
			if first := p.exchanges()[0]; first.Error != awsemu.NotFound.Code {
				t.Errorf("the association was not late: %+v", first)
			}
		})
	}
}

func TestFirstFetchRenewalAndTokenRotation(t *testing.T) {
	t.Parallel()
	for _, c := range allClients(t) {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			p := newPod(t, nil)
			p.associate()
			call := c.start(t, p.Workload)
			first := p.exchangeOf(call())

			// Every call on the way must succeed, with credentials of this pod.
			callUntil := func(what string, done func(awsemu.Call) bool) {
				for began := time.Now(); !done(p.exchangeOf(call())); time.Sleep(3 * time.Second) {
					if time.Since(began) > wait.Deadline {
						t.Fatalf("the client never used %s", what)
					}
				}
			}
			s.For(t).Succeed(p.RotateTokens(t.Context()))
			callUntil("renewed credentials", func(c awsemu.Call) bool { return c.AccessKeyID != first.AccessKeyID })
			// The agent can have the new token only from the client.
			callUntil("credentials from the new token", func(c awsemu.Call) bool { return c.TokenID != first.TokenID })
		})
	}
}

func TestRefusal(t *testing.T) {
	t.Parallel()
	must, p := s.For(t), newPod(t, nil)
	if stack.Env(p.Pod.Spec.Containers[0], "AWS_EC2_METADATA_DISABLED") != "true" {
		t.Error("nothing keeps the pod's clients from settling on the node role")
	}
	token := must.Token(p.Pod)
	wait.For(t, "the back-fill window to close", func() error {
		if reply := must.Fetch(p.agent, token); reply.Status != http.StatusForbidden {
			return errors.New(reply.String())
		}
		return nil
	})
	const fix = "create-pod-identity-association"
	wait.For(t, "an Event, for the clients that hide the message", func() error {
		events, err := s.Events(t.Context(), p.Pod)
		if !slices.ContainsFunc(events, func(e corev1.Event) bool { return strings.Contains(e.Message, fix) }) {
			return errors.Join(fmt.Errorf("none of %d gives the fix", len(events)), err)
		}
		return nil
	})

	for _, c := range allClients(t) {
		t.Run(c.name, func(t *testing.T) {
			refusals := func() float64 {
				return s.For(t).Metrics(p.agent.Program).Sum("podcreds_agent_requests_total", "outcome=NoAssociation")
			}
			before := refusals()
			identity, err := c.start(t, p.Workload)()
			if err == nil || refusals() == before {
				t.Fatalf("the agent did not refuse it: identity %q, error %v", identity, err)
			}
			t.Log(err)
			if strings.Contains(err.Error(), fix) != c.showsMessage {
				t.Errorf("want the agent's message shown: %t", c.showsMessage)
			}
		})
	}
}

func TestStartGateCoversEveryClient(t *testing.T) {
	t.Parallel()
	p := newGatedPod(t)
	// This is past the back-fill window, and past what any client waits.
	s.For(t).Succeed(p.associateLate(35*time.Second, p.gate()))
	for _, c := range allClients(t) {
		p.exchangeOf(c.start(t, p.Workload)())
	}
}
