package main

import (
	"context"
	"fmt"
	"time"
)

// Each scenario's service account and pod.
const (
	racer    = "race"
	waiter   = "back-fill"
	declared = "declared"
)

// race creates a pod straight after its association, with no label to help it.
func (r *run) race(ctx context.Context) (string, error) {
	if err := r.createAccount(ctx, racer); err != nil {
		return "", err
	}
	since, err := r.associate(ctx, racer, first)
	if err != nil {
		return "", err
	}
	return r.expectFirstRole(ctx, racer, since)
}

func (r *run) expectFirstRole(ctx context.Context, name string, since time.Time) (string, error) {
	if err := r.startCaller(ctx, name, nil); err != nil {
		return "", err
	}
	took, refusals, err := r.awaitCaller(ctx, name, since, first)
	return fmt.Sprintf("a new pod had its role after %s, with %d failed calls", took, refusals), err
}

func (r *run) changeRole(ctx context.Context) (string, error) {
	since, err := r.associate(ctx, racer, second)
	if err != nil {
		return "", err
	}
	took, _, err := r.awaitCaller(ctx, racer, since, second, first)
	return fmt.Sprintf("the running pod had the new role after %s", took), err
}

func (r *run) deleteAssociation(ctx context.Context) (string, error) {
	defer r.deletePod(ctx, racer)
	since, err := r.dissociate(ctx, racer)
	if err != nil {
		return "", err
	}
	took, _, err := r.awaitCaller(ctx, racer, since, refused, first, second)
	return fmt.Sprintf("the running pod was refused after %s", took), err
}

// backFill creates the association only after the pod has been refused.
func (r *run) backFill(ctx context.Context) (string, error) {
	defer r.deletePod(ctx, waiter)
	if err := r.createAccount(ctx, waiter); err != nil {
		return "", err
	}
	if err := r.startCaller(ctx, waiter, map[string]string{"podcreds.io/late-binding": "true"}); err != nil {
		return "", err
	}
	if _, _, err := r.awaitCaller(ctx, waiter, time.Now(), refused); err != nil {
		return "", err
	}
	since, err := r.associate(ctx, waiter, first)
	if err != nil {
		return "", err
	}
	took, _, err := r.awaitCaller(ctx, waiter, since, first)
	return fmt.Sprintf("a pod that started before its association had its role %s after it", took), err
}

func (r *run) declare(ctx context.Context) (string, error) {
	defer r.deletePod(ctx, declared)
	if err := r.createAccount(ctx, declared); err != nil {
		return "", err
	}
	association := fmt.Appendf(nil, `{"apiVersion": "podcreds.io/v1alpha1", "kind": "Association",
		"metadata": {"name": %q, "labels": {%q: %q}}, "spec": {"roleArn": %q}}`, declared, tagKey, r.name, *r.roleARN(first))
	err := r.kube.RESTClient().Post().AbsPath("/apis/podcreds.io/v1alpha1/namespaces", r.name, "associations").
		SetHeader("Content-Type", "application/json").Body(association).Do(ctx).Error()
	if err != nil {
		return "", err
	}
	return r.expectFirstRole(ctx, declared, time.Now())
}
