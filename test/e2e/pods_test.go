//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
)

const (
	// Label selectors of podcreds' own pods.
	agents   = "app.kubernetes.io/name=podcreds,app.kubernetes.io/component=agent"
	webhooks = "app.kubernetes.io/name=podcreds,app.kubernetes.io/component=webhook"

	lateBinding = "podcreds.io/late-binding"
	startGate   = "podcreds.io/wait"
)

// namespace makes a namespace with labels given as key=value, and waits for its default account.
func (c *cluster) namespace(name string, labels ...string) string {
	c.t.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		namespace.Labels[key] = value
	}
	_, err := c.Client.CoreV1().Namespaces().Create(c.t.Context(), namespace, metav1.CreateOptions{})
	c.check(err)
	c.await("the default account", func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(name).Get(c.t.Context(), "default", metav1.GetOptions{})
		return err
	})
	return name
}

// pod describes a pod of the default account that runs once, with the label app=name. It sleeps unless given a command.
func (c *cluster) pod(namespace, name string, command ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{}},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, DNSPolicy: corev1.DNSDefault, TerminationGracePeriodSeconds: new(int64(1)),
			Containers: []corev1.Container{{Name: "main", Image: workloadImage, Command: command, Env: c.AWSEnv(false)}},
		},
	}
}

// template turns a pod into a controller's template, and returns the selector for it.
func template(pod *corev1.Pod, restart corev1.RestartPolicy) (corev1.PodTemplateSpec, *metav1.LabelSelector) {
	spec := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec}
	spec.Spec.RestartPolicy = restart
	return spec, &metav1.LabelSelector{MatchLabels: map[string]string{"app": pod.Name}}
}

func mountHostPath(pod *corev1.Pod, path string, readOnly bool) {
	name := fmt.Sprintf("host-%d", len(pod.Spec.Volumes))
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}})
	main := &pod.Spec.Containers[0]
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: readOnly})
}

func (c *cluster) create(pod *corev1.Pod) *corev1.Pod {
	c.t.Helper()
	created, err := c.Client.CoreV1().Pods(pod.Namespace).Create(c.t.Context(), pod, metav1.CreateOptions{})
	c.check(err)
	return created
}

func (c *cluster) pods(namespace, selector string) []corev1.Pod {
	c.t.Helper()
	list, err := c.Client.CoreV1().Pods(namespace).List(c.t.Context(), metav1.ListOptions{LabelSelector: selector})
	c.check(err)
	return list.Items
}

// awaitPods waits until exactly count pods match the selector and each satisfies the condition.
func (c *cluster) awaitPods(namespace, selector string, count int, condition func(*corev1.Pod) bool) (pods []corev1.Pod) {
	c.t.Helper()
	c.await("the pods "+selector, func() error {
		if pods = c.pods(namespace, selector); len(pods) != count {
			return fmt.Errorf("there are %d, want %d", len(pods), count)
		}
		for _, pod := range pods {
			if !condition(&pod) {
				return fmt.Errorf("%s is %s: %+v", pod.Name, pod.Status.Phase, pod.Status.ContainerStatuses)
			}
		}
		return nil
	})
	return pods
}

// awaitPod waits until a pod satisfies the condition, and returns it as it is then.
func (c *cluster) awaitPod(pod *corev1.Pod, condition func(*corev1.Pod) bool) (now *corev1.Pod) {
	c.t.Helper()
	c.await("pod "+pod.Name, func() (err error) {
		if now, err = c.Client.CoreV1().Pods(pod.Namespace).Get(c.t.Context(), pod.Name, metav1.GetOptions{}); err == nil && !condition(now) {
			err = fmt.Errorf("it is %s: %+v %+v", now.Status.Phase, now.Status.InitContainerStatuses, now.Status.ContainerStatuses)
		}
		return err
	})
	return now
}

func running(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func ended(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

func ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

func restarts(pod *corev1.Pod) (count int32) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		count += status.RestartCount
	}
	return count
}

// credentialsURL is empty for a pod that is not wired.
func credentialsURL(pod *corev1.Pod) string {
	return stack.Env(pod.Spec.Containers[0], "AWS_CONTAINER_CREDENTIALS_FULL_URI")
}

// logs returns what a pod's first container has printed, or why that is not known.
func (c *cluster) logs(pod *corev1.Pod) string {
	options := &corev1.PodLogOptions{Container: pod.Spec.Containers[0].Name}
	text, err := c.Client.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(c.t.Context())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (c *cluster) awaitLog(pod *corev1.Pod, text string) {
	c.t.Helper()
	c.await(fmt.Sprintf("%s to log %q", pod.Name, text), func() error { return contains(c.logs(pod), text) })
}

func contains(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("no %q in:\n%s", part, text)
	}
	return nil
}

// awaitEvent waits for an Event of the pod whose reason or message holds the text.
func (c *cluster) awaitEvent(pod *corev1.Pod, text string) {
	c.t.Helper()
	c.await("an Event of "+pod.Name, func() error {
		list, err := c.Client.CoreV1().Events(pod.Namespace).List(c.t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)})
		if err != nil {
			return err
		}
		var all strings.Builder
		for _, event := range list.Items {
			fmt.Fprintf(&all, "%s: %s\n", event.Reason, event.Message)
		}
		return contains(all.String(), text)
	})
}

// awaitRefusal waits until a pod has asked for credentials and AWS has turned it down.
func (c *cluster) awaitRefusal(pod *corev1.Pod) {
	c.t.Helper()
	c.await("the first request of "+pod.Name, func() error {
		if c.AWS.Count(func(call awsemu.Call) bool { return call.PodUID == string(pod.UID) && call.Error != "" }) == 0 {
			return errors.New("AWS has refused none")
		}
		return nil
	})
}

// expectRole waits for the end of a pod that prints its caller identity, and checks that it got the role at its first attempt.
func (c *cluster) expectRole(pod *corev1.Pod, role string) {
	c.t.Helper()
	end := c.awaitPod(pod, ended)
	logs := c.logs(end)
	if end.UID != pod.UID || end.Status.Phase != corev1.PodSucceeded || restarts(end) != 0 || !strings.Contains(logs, ":assumed-role/"+role+"/") {
		c.t.Fatalf("%s ended as %s after %d restarts, want the role %s:\n%s\n%+v", pod.Name, end.Status.Phase, restarts(end), role, logs, end.Status.InitContainerStatuses)
	}
}

// expectWorks runs a pod with an association on a node, and returns the URL that it used.
func (c *cluster) expectWorks(name, node string) string {
	c.t.Helper()
	c.AWS.Associate(c.namespace(name, lateBinding+"=true"), "default", name)
	pod := c.pod(name, "whoami", "workload", "whoami")
	pod.Spec.NodeName = node
	pod = c.create(pod)
	c.expectRole(pod, name)
	return credentialsURL(pod)
}

// agentOn waits until a node has exactly one agent and that is running.
func (c *cluster) agentOn(node string) (agent *corev1.Pod) {
	c.t.Helper()
	c.await("the agent on "+node, func() error {
		pods := slices.DeleteFunc(c.pods(system, agents), func(pod corev1.Pod) bool { return pod.Spec.NodeName != node })
		if len(pods) != 1 || !running(&pods[0]) {
			return fmt.Errorf("%d pods, not all running", len(pods))
		}
		agent = &pods[0]
		return nil
	})
	return agent
}
