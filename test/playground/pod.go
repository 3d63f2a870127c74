package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/test/wait"
)

// restartPause is the kubelet's first back-off.
const restartPause = 10 * time.Second

// podRun is a pod whose containers are processes. It has no probes, and no volumes but its tokens.
type podRun struct {
	kubelet *kubelet
	pod     *corev1.Pod
	cancel  context.CancelFunc

	mu       sync.Mutex
	phase    corev1.PodPhase
	statuses map[string]corev1.ContainerStatus
}

func (k *kubelet) start(ctx context.Context, pod *corev1.Pod) *podRun {
	ctx, cancel := context.WithCancel(ctx)
	p := &podRun{kubelet: k, pod: pod, cancel: cancel, phase: corev1.PodPending, statuses: map[string]corev1.ContainerStatus{}}
	for _, c := range p.containers() {
		p.statuses[c.Name] = corev1.ContainerStatus{Name: c.Name, Image: c.Image, State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "PodInitializing"}}}
	}
	k.running.Go(func() {
		defer cancel()
		phase := p.run(ctx)
		p.report(ctx, func() { p.phase = phase })
	})
	return p
}

func (p *podRun) containers() []corev1.Container {
	return slices.Concat(p.pod.Spec.InitContainers, p.pod.Spec.Containers)
}

func (p *podRun) logFile(container string) string {
	return filepath.Join(p.kubelet.stack.Dir, fmt.Sprintf("%s-%s.log", p.pod.UID, container))
}

func (p *podRun) isRunning(container string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.statuses[container].State.Running != nil
}

func (p *podRun) run(ctx context.Context) corev1.PodPhase {
	policy := p.pod.Spec.RestartPolicy
	for _, c := range p.pod.Spec.InitContainers {
		if c.RestartPolicy != nil {
			p.kubelet.running.Go(func() { p.keep(ctx, c, true, true) })
		} else if !p.keep(ctx, c, false, policy != corev1.RestartPolicyNever) {
			return corev1.PodFailed
		}
	}
	succeeded := make([]bool, len(p.pod.Spec.Containers))
	var all sync.WaitGroup
	for i, c := range p.pod.Spec.Containers {
		all.Go(func() {
			succeeded[i] = p.keep(ctx, c, policy == corev1.RestartPolicyAlways, policy != corev1.RestartPolicyNever)
		})
	}
	if all.Wait(); slices.Contains(succeeded, false) {
		return corev1.PodFailed
	}
	return corev1.PodSucceeded
}

// keep runs a container for as long as it should be restarted, and reports whether its last run succeeded.
func (p *podRun) keep(ctx context.Context, c corev1.Container, afterSuccess, afterFailure bool) bool {
	for restarts := int32(0); ; restarts++ {
		status := corev1.ContainerStatus{Name: c.Name, Image: c.Image, RestartCount: restarts}
		ended := corev1.ContainerStateTerminated{StartedAt: metav1.Now(), Reason: "Completed"}
		err := p.exec(ctx, c, func() {
			running := status
			running.Ready, running.Started, running.State.Running = true, new(true), &corev1.ContainerStateRunning{StartedAt: ended.StartedAt}
			p.report(ctx, func() { p.statuses[c.Name] = running })
		})
		if ended.FinishedAt = metav1.Now(); err != nil {
			ended.ExitCode, ended.Reason, ended.Message = 1, "Error", err.Error()
		}
		status.State.Terminated = &ended
		p.report(ctx, func() { p.statuses[c.Name] = status })
		if again := err == nil && afterSuccess || err != nil && afterFailure; !again || wait.Sleep(ctx, restartPause) != nil {
			return err == nil
		}
	}
}

func (p *podRun) exec(ctx context.Context, c corev1.Container, started func()) error {
	log, err := os.Create(p.logFile(c.Name))
	if err != nil {
		return err
	}
	defer log.Close()
	alone := p.pod.DeepCopy()
	alone.Spec.Containers = []corev1.Container{c}
	workload, err := p.kubelet.stack.NewWorkload(ctx, alone)
	if err != nil {
		return err
	}
	argv := commandOf(c)
	if argv[0] == "/podcreds-agent" {
		argv[0] = p.kubelet.agent
	}
	cmd := workload.Command(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = workload.Getenv("HOME"), log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		_, _ = fmt.Fprintln(log, err)
		return err
	}
	// As in a container, what the first process leaves running ends with it.
	defer func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }()
	started()
	return cmd.Wait()
}

// report makes a change, and writes the pod's status.
func (p *podRun) report(ctx context.Context, change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	status, ready := corev1.PodStatus{}, corev1.ConditionTrue
	for _, c := range p.pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, p.statuses[c.Name])
	}
	for _, c := range p.pod.Spec.Containers {
		container := p.statuses[c.Name]
		status.ContainerStatuses = append(status.ContainerStatuses, container)
		if !container.Ready {
			ready = corev1.ConditionFalse
		}
		if p.phase == corev1.PodPending && container.State.Waiting == nil {
			p.phase = corev1.PodRunning
		}
	}
	status.Phase, status.StartTime = p.phase, &p.pod.CreationTimestamp
	status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: ready, LastTransitionTime: metav1.Now()}}
	encoded, _ := json.Marshal(status) // it holds only plain data
	// This fails when the pod has gone, and then nobody reads it.
	_, _ = p.kubelet.stack.Client.CoreV1().Pods(p.pod.Namespace).Patch(ctx, p.pod.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata": {"uid": %q}, "status": %s}`, p.pod.UID, encoded), metav1.PatchOptions{}, "status")
}
