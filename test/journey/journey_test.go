// Package journey follows pods from admission to a real SDK call, with the
// agent, the webhook and the managed webhook's stand-in all running.
package journey

import (
	"errors"
	"os"
	"testing"
	"time"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

var s *stack.Stack

func TestMain(m *testing.M) {
	os.Exit(stack.Main(m, stack.Config{
		ControlPlane: controlplane.Config{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=replicaset"}},
		Agent:        &stack.Options{}, Webhook: &stack.Options{}, Managed: true,
	}, &s))
}

func TestAWSCLIOutlastsAnAssociationFiveSecondsLate(t *testing.T) {
	const late, never = 5 * time.Second, 24 * time.Hour
	must, cli := s.For(t), tools.Path(t, "aws")
	ns := must.Namespace(stack.LateBinding())
	must.Account(ns, "app", nil)
	w := must.Workload(must.Pod(stack.NewPod(ns, "app-0", "app")))

	var identity string
	done := make(chan error, 1)
	go func() {
		var err error
		identity, err = w.Run(t.Context(), cli, "sts", "get-caller-identity", "--query=Arn", "--output=text")
		done <- err
	}()
	var first time.Time
	wait.For(t, "the CLI's first request", func() error {
		for _, call := range s.AWS.Calls(awsemu.AssumeRoleForPodIdentity) {
			if call.Namespace == ns {
				first = call.Time
				return nil
			}
		}
		return errors.New("AWS has had no call")
	})
	// List never shows it, so no watcher hears of it.
	association := s.AWS.PutLagged(
		awsemu.Association{Namespace: ns, ServiceAccount: "app", RoleARN: "late"},
		awsemu.Lag{Auth: late - time.Since(first), List: never, Webhook: never},
	)

	must.Succeed(<-done)
	took := time.Since(first)
	t.Logf("the CLI ended %s after its first request", took)
	if role := stack.Identity(identity).Role(); role != "late" || took < late {
		t.Errorf("the CLI has role %q after %s", role, took)
	}
	if mirrored, err := s.Mirrored(t.Context(), association.ID); mirrored || err != nil {
		t.Errorf("the association was mirrored: %t, %v", mirrored, err)
	}
}
