// Package races plays the race between an association and its first pod, beside a storm
// of ordinary pods. The demo, the tests and the benchmark share it. The stack needs its
// controller manager, which creates each race's pod and replaces it after an eviction.
package races

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const raceLabel = "race"

// Field is a set of namespaces in which races are played.
type Field struct {
	*stack.Stack
	Namespaces []string
}

// NewField creates the namespaces, each with an account that has no association.
func NewField(ctx context.Context, s *stack.Stack, namespaces int) (*Field, error) {
	f := &Field{Stack: s}
	for range namespaces {
		name := s.Name("team")
		if err := errors.Join(s.CreateNamespace(ctx, name, nil), s.CreateAccount(ctx, name, ordinaryAccount, nil)); err != nil {
			return nil, err
		}
		f.Namespaces = append(f.Namespaces, name)
	}
	return f, nil
}

// Namespace returns the namespace of the nth race or pod.
func (f *Field) Namespace(n int) string { return f.Namespaces[n%len(f.Namespaces)] }

// Race is one association, one account and one pod. The account and its role have the race's name.
type Race struct {
	Namespace, Name string
	// AccountExists leaves out the creation of the account.
	AccountExists bool
	// First is the pod as admitted, and Wired the first that was wired, or nil.
	First, Wired *corev1.Pod
	// Repair is the time from the first pod to the wired one.
	Repair time.Duration

	firstAt time.Time
}

// Missed reports whether admission missed the race's first pod.
func (r *Race) Missed() bool { return r.First != nil && r.First != r.Wired }

// NewRaces returns races that have not been played.
func (f *Field) NewRaces(n int) []*Race {
	races := make([]*Race, n)
	for i := range races {
		races[i] = &Race{Namespace: f.Namespace(i), Name: f.Name("race")}
	}
	return races
}

// Play starts one race each gap, with no pause between its steps. It returns once
// each has a wired pod, or has had none for the time given.
func (f *Field) Play(ctx context.Context, races []*Race, gap, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(len(races))*gap+patience)
	defer cancel()
	events, err := f.Client.CoreV1().Pods("").Watch(ctx, metav1.ListOptions{LabelSelector: raceLabel})
	if err != nil {
		return err
	}
	defer events.Stop()
	var following sync.WaitGroup
	following.Go(func() { follow(events, races) })
	err = evenly(ctx, len(races), gap, func(i int) error { return f.start(ctx, races[i]) })
	if err != nil {
		cancel()
	}
	following.Wait()
	return err
}

func (f *Field) start(ctx context.Context, r *Race) error {
	f.AWS.Associate(r.Namespace, r.Name, r.Name)
	if !r.AccountExists {
		if err := f.CreateAccount(ctx, r.Namespace, r.Name, nil); err != nil {
			return err
		}
	}
	return CreateReplicaSet(ctx, f.Stack, r.Namespace, r.Name)
}

// CreateReplicaSet creates one with a single pod, of the account of the same name.
func CreateReplicaSet(ctx context.Context, s *stack.Stack, namespace, name string) error {
	labels, spec := map[string]string{raceLabel: name}, stack.NewPod(namespace, name, name).Spec
	// No kubelet would end an evicted pod.
	spec.TerminationGracePeriodSeconds = new(int64(0))
	_, err := s.Client.AppsV1().ReplicaSets(namespace).Create(ctx, &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: appsv1.ReplicaSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
		},
	}, metav1.CreateOptions{})
	return err
}

// IsWired reports whether a pod's first container is sent to an agent.
func IsWired(pod *corev1.Pod) bool {
	return stack.Env(pod.Spec.Containers[0], "AWS_CONTAINER_CREDENTIALS_FULL_URI") != ""
}

// AwaitPod waits until a namespace has just one pod, and that is wired or not.
func AwaitPod(ctx context.Context, s *stack.Stack, namespace string, wired bool) (pod *corev1.Pod, err error) {
	err = wait.Until(ctx, "a pod", func() error {
		pods, err := s.Client.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(pods.Items) != 1 || IsWired(&pods.Items[0]) != wired {
			return fmt.Errorf("there are %d, and not just one with wired=%t", len(pods.Items), wired)
		}
		pod = &pods.Items[0]
		return nil
	})
	return pod, err
}

func follow(events watch.Interface, races []*Race) {
	open := map[string]*Race{}
	for _, r := range races {
		open[r.Name] = r
	}
	for event := range events.ResultChan() {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok || event.Type != watch.Added || open[pod.Labels[raceLabel]] == nil {
			continue
		}
		r := open[pod.Labels[raceLabel]]
		if r.First == nil {
			r.First, r.firstAt = pod, time.Now()
		}
		if IsWired(pod) {
			r.Wired, r.Repair = pod, time.Since(r.firstAt)
			if delete(open, r.Name); len(open) == 0 {
				return
			}
		}
	}
}

// evenly starts n calls, one each gap however long they take, and stops at the first error.
func evenly(ctx context.Context, n int, gap time.Duration, call func(i int) error) error {
	starting, stop := context.WithCancel(ctx)
	defer stop()
	var calls sync.WaitGroup
	var first sync.Once
	var failure error
	began := time.Now()
	for i := 0; i < n && wait.Sleep(starting, time.Until(began.Add(time.Duration(i)*gap))) == nil; i++ {
		calls.Go(func() {
			if err := call(i); err != nil {
				first.Do(func() { failure = fmt.Errorf("call %d: %w", i, err) })
				stop()
			}
		})
	}
	calls.Wait()
	return failure
}
