package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
)

const account = "app"

// scene takes a story's steps and keeps its timeline.
type scene struct {
	*stack.Stack
	namespace string
	began     time.Time

	mu    sync.Mutex
	lines []line
}

type line struct {
	at          time.Time
	actor, text string
}

func (s *scene) note(at time.Time, actor, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lines = append(s.lines, line{at, actor, text})
}

func (s *scene) associate(role string, lag awsemu.Lag) {
	s.note(time.Now(), "you", fmt.Sprintf("associate %s/%s with %s", s.namespace, account, role))
	s.AWS.PutLagged(awsemu.Association{Namespace: s.namespace, ServiceAccount: account, RoleARN: role}, lag)
}

func (s *scene) startPod(ctx context.Context, annotations map[string]string) (*stack.Workload, error) {
	text := "create the service account and the pod"
	if annotations != nil {
		text = "create the account, annotated for IRSA, and the pod"
	}
	s.note(time.Now(), "you", text)
	if err := s.CreateAccount(ctx, s.namespace, account, annotations); err != nil {
		return nil, err
	}
	pod, err := s.CreatePod(ctx, stack.NewPod(s.namespace, "app-0", account))
	if err != nil {
		return nil, err
	}
	s.note(time.Now(), "webhook", fmt.Sprintf("admits pod %.8s, podcreds.io/wired: %s", pod.UID, pod.Annotations["podcreds.io/wired"]))
	return s.NewWorkload(ctx, pod)
}

func (s *scene) callSDK(ctx context.Context, w *stack.Workload) (stack.Identity, error) {
	s.note(time.Now(), "pod", "calls GetCallerIdentity")
	identity, err := w.CallerIdentity(ctx)
	if err != nil {
		s.note(time.Now(), "pod", "fails: "+err.Error())
	} else {
		s.note(time.Now(), "pod", "is "+string(identity))
	}
	return identity, err
}

func (s *scene) expectRole(ctx context.Context, w *stack.Workload, role string) error {
	identity, err := s.callSDK(ctx, w)
	if err != nil {
		return err
	}
	pod, err := s.Client.CoreV1().Pods(s.namespace).Get(ctx, w.Pod.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if identity.Role() != role || pod.UID != w.Pod.UID {
		return fmt.Errorf("pod %s has role %s; want pod %s with %s", pod.UID, identity.Role(), w.Pod.UID, role)
	}
	s.note(time.Now(), "", fmt.Sprintf("the right role, and still pod %.8s", pod.UID))
	return nil
}

// print adds what AWS saw, and prints the timeline.
func (s *scene) print() {
	tries := 0
	for _, call := range s.AWS.Calls(awsemu.AssumeRoleForPodIdentity) {
		if call.Namespace != s.namespace {
			continue
		}
		if tries++; call.Error == "" {
			s.note(call.Time, "agent", fmt.Sprintf("gets credentials from EKS Auth on try %d", tries))
			break
		} else if tries == 1 {
			s.note(call.Time, "agent", "gets "+call.Error+" from EKS Auth, and holds the request")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortStableFunc(s.lines, func(a, b line) int { return a.at.Compare(b.at) })
	for _, l := range s.lines {
		// An SDK's error is one long line of sentences.
		text := strings.ReplaceAll(l.text, ". ", ".\n"+strings.Repeat(" ", 20))
		fmt.Printf("  %5.2f s  %-8s %s\n", l.at.Sub(s.began).Seconds(), l.actor, text)
	}
}
