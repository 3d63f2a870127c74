package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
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
		{fmt.Sprintf("No association (the agent waits %s for one here, 30s by default)", window), "lab", stack.LateBinding(), noAssociation},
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
