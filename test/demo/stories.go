package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/races"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

type story struct {
	title, namespace string
	labels           map[string]string
	play             func(context.Context, *scene) error
}

func stories() []story {
	return []story{
		{"Association, account and pod with no pause; EKS takes 3 s to propagate", "shop", nil, race},
		{"Late binding: the pod comes first, and its association 3 s later", "batch", stack.LateBinding(), lateBinding},
		{"20 such races beside 50 ordinary pods a second; EKS is 50 ms away", "storm", nil, storm},
		{"The pod comes first, with no label", "early", nil, repaired},
		{"No association at all; the agent waits 30 s for one", "lab", stack.LateBinding(), noAssociation},
	}
}

func race(ctx context.Context, s *scene) error {
	// The old role works too, so only podcreds keeps the pod from ending up with it.
	s.AWS.PutRole(awsemu.Role{ARN: "old-irsa-role", TrustAccounts: []string{s.namespace + "/" + account}})
	s.associate("shop-role", awsemu.Lag{Auth: delay, Webhook: delay})
	pod, err := s.startPod(ctx, stack.IRSA("old-irsa-role"))
	if err != nil {
		return err
	}
	return s.expectRole(ctx, pod, "shop-role")
}

func lateBinding(ctx context.Context, s *scene) error {
	pod, err := s.startPod(ctx, nil)
	if err != nil {
		return err
	}
	defer time.AfterFunc(delay, func() { s.associate("batch-role", awsemu.Lag{}) }).Stop()
	return s.expectRole(ctx, pod, "batch-role")
}

func storm(ctx context.Context, s *scene) error {
	const count, gap = 20, 200 * time.Millisecond
	field, err := races.NewField(ctx, s.Stack, 10)
	if err != nil {
		return err
	}
	s.AWS.Set(func(settings *awsemu.Settings) {
		settings.EKS.Latency, settings.CreateLag.Webhook = 50*time.Millisecond, delay
	})
	s.note(time.Now(), "you", "start the storm, and a race every "+gap.String())
	played := field.NewRaces(count)
	var ordinary races.Storm
	var group errgroup.Group
	group.Go(func() (err error) { ordinary, err = field.Storm(ctx, 50, count*gap); return err })
	group.Go(func() error { return field.Play(ctx, played, gap, wait.Deadline) })
	if err := group.Wait(); err != nil {
		return err
	}
	missed := 0
	for _, r := range played {
		if r.Wired == nil {
			return fmt.Errorf("%s has no wired pod", r.Name)
		}
		if r.Missed() {
			missed++
		}
		w, err := s.NewWorkload(ctx, r.Wired)
		if err != nil {
			return err
		}
		if identity, err := w.CallerIdentity(ctx); identity.Role() != r.Name {
			return errors.Join(fmt.Errorf("%s has the role %q", r.Name, identity.Role()), err)
		}
	}
	s.note(time.Now(), "webhook", fmt.Sprintf("has wired %d of %d at admission, and left %d ordinary pods unchanged", count-missed, count, len(ordinary.Took)))
	s.note(time.Now(), "", fmt.Sprintf("all %d have the right role", count))
	return nil
}

func repaired(ctx context.Context, s *scene) error {
	s.note(time.Now(), "you", "create the service account and a ReplicaSet")
	if err := errors.Join(s.CreateAccount(ctx, s.namespace, account, nil), races.CreateReplicaSet(ctx, s.Stack, s.namespace, account)); err != nil {
		return err
	}
	first, err := races.AwaitPod(ctx, s.Stack, s.namespace, false)
	if err != nil {
		return err
	}
	s.note(time.Now(), "webhook", fmt.Sprintf("admits pod %.8s unchanged, since EKS has no association for it", first.UID))
	s.associate("early-role", awsemu.Lag{Webhook: time.Hour})
	second, err := races.AwaitPod(ctx, s.Stack, s.namespace, true)
	if err != nil {
		return err
	}
	s.note(time.Now(), "webhook", fmt.Sprintf("has evicted pod %.8s, and wired its replacement %.8s", first.UID, second.UID))
	w, err := s.NewWorkload(ctx, second)
	if err != nil {
		return err
	}
	return s.expectRole(ctx, w, "early-role")
}

func noAssociation(ctx context.Context, s *scene) error {
	pod, err := s.startPod(ctx, nil)
	if err != nil {
		return err
	}
	_, err = s.callSDK(ctx, pod)
	if err == nil || !strings.Contains(err.Error(), "create-pod-identity-association") {
		return errors.New("the SDK's error does not say how to create the association")
	}
	return nil
}
