package main

import (
	"context"
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"podcreds.io/podcreds/test/wait"
)

// scaleUp times the real controllers as they take a Deployment with no association from 0 to 200 pods.
func scaleUp(ctx context.Context, b *bench) error {
	if err := errors.Join(b.prepareWebhooks(ctx), b.registerWebhooks(ctx)); err != nil {
		return err
	}
	b.upstreamLatency(upstreamAway)
	return b.inTurn(b.aws.webhook, func(s side) error {
		namespace, name := awsNamespace, b.Name("plain")
		if s.ours {
			namespace = oursNamespace
		}
		// The pause refills the controller manager's own allowance of requests.
		if err := errors.Join(b.CreateAccount(ctx, namespace, name, nil), wait.Sleep(ctx, 3*time.Second)); err != nil {
			return err
		}
		took, err := timed(func() error { return b.deploy(ctx, namespace, name, 200) })
		b.results.addTime(s, "A Deployment with no association, 0 to 200 pods, EKS 50 ms away", seconds, took)
		return err
	})
}

// deploy returns once all pods have been created.
func (b *bench) deploy(ctx context.Context, namespace, name string, replicas int32) error {
	labels := map[string]string{"app": name}
	events, err := b.Client.CoreV1().Pods(namespace).Watch(ctx, metav1.ListOptions{LabelSelector: "app=" + name})
	if err != nil {
		return err
	}
	defer events.Stop()
	_, err = b.Client.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: realisticPod(namespace, name, name).Spec},
		},
	}, metav1.CreateOptions{})
	for left := replicas; err == nil && left > 0; {
		if event, open := <-events.ResultChan(); !open {
			err = errors.New("the watch on pods has ended")
		} else if event.Type == watch.Added {
			left--
		}
	}
	return err
}
