package journey

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/races"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

// How many races admission wins depends on the machine. That each ends with its role does not.
func TestEveryRaceEndsWithItsRole(t *testing.T) {
	const each, gap = 10, 200 * time.Millisecond
	must := s.For(t)
	field, err := races.NewField(t.Context(), s, 10)
	must.Succeed(err)
	t.Cleanup(func() { s.AWS.Set(func(settings *awsemu.Settings) { settings.CreateLag = awsemu.Lag{} }) })
	for _, listLag := range []time.Duration{0, time.Second} {
		s.AWS.Set(func(settings *awsemu.Settings) { settings.CreateLag = awsemu.Lag{List: listLag, Webhook: time.Hour} })
		played := field.NewRaces(each)
		var group errgroup.Group
		group.Go(func() error { _, err := field.Storm(t.Context(), 40, each*gap); return err })
		group.Go(func() error { return field.Play(t.Context(), played, gap, wait.Deadline) })
		must.Succeed(group.Wait())
		missed := 0
		for _, r := range played {
			if r.Wired == nil {
				t.Fatalf("with List %s late, %s has no wired pod", listLag, r.Name)
			}
			if r.Missed() {
				missed++
			}
			if identity, err := must.Workload(r.Wired).CallerIdentity(t.Context()); identity.Role() != r.Name {
				t.Errorf("%s is %q: %v", r.Name, identity, err)
			}
		}
		t.Logf("with List %s late, %d of %d were missed and repaired", listLag, missed, each)
	}
}

func TestAPodThatCameFirstIsRepaired(t *testing.T) {
	must := s.For(t)
	namespace := must.Namespace(nil)
	must.Account(namespace, "first", nil)
	must.Succeed(races.CreateReplicaSet(t.Context(), s, namespace, "first"))
	_, err := races.AwaitPod(t.Context(), s, namespace, false)
	must.Succeed(err)
	s.AWS.Associate(namespace, "first", "repaired")
	pod, err := races.AwaitPod(t.Context(), s, namespace, true)
	must.Succeed(err)
	if identity, err := must.Workload(pod).CallerIdentity(t.Context()); identity.Role() != "repaired" {
		t.Errorf("the replacement is %q: %v", identity, err)
	}
}

func TestGoingBackToIRSA(t *testing.T) {
	must := s.For(t)
	namespace := must.Namespace(nil)
	must.Account(namespace, "app", stack.IRSA(s.AWS.PutRole(awsemu.Role{ARN: "back", TrustAccounts: []string{namespace + "/app"}})))
	association := s.AWS.PutLagged(awsemu.Association{Namespace: namespace, ServiceAccount: "app", RoleARN: "gone"}, awsemu.Lag{Webhook: time.Hour})
	must.Succeed(s.AwaitMirrored(t.Context(), association.ID))
	s.AWS.Dissociate(namespace, "app")
	// Whether or not EKS answers in time, the managed webhook's variables stay, and SDKs prefer them.
	if identity, err := must.Workload(must.Pod(stack.NewPod(namespace, "app", "app"))).CallerIdentity(t.Context()); identity.Role() != "back" {
		t.Errorf("the pod is %q: %v", identity, err)
	}
}
