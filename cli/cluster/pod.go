package cluster

import (
	"encoding/json"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/wiring"
)

// Unfinished selects the pods that may still need credentials.
const Unfinished = "status.phase!=Succeeded,status.phase!=Failed"

// Finished reports whether a pod has ended for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// View returns the pod as admission sees it, through the same decoder. That
// drops the values of variables that may be secret.
func View(pod *corev1.Pod) (*wiring.Pod, error) {
	data, err := json.Marshal(struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     *corev1.PodSpec   `json:"spec"`
	}{metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels, Annotations: pod.Annotations, OwnerReferences: pod.OwnerReferences}, &pod.Spec})
	if err != nil {
		return nil, err
	}
	view := new(wiring.Pod)
	return view, view.UnmarshalJSON(data)
}

// Ready reports a pod's Ready condition.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Waiting returns why a pod's first waiting container does not run, or "".
func Waiting(pod *corev1.Pod) string {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			return "container " + status.Name + " is in " + waiting.Reason
		}
	}
	return ""
}

// Workload returns what a pod belongs to, as kubectl names it: "deployment/api", or else "pod/api-0".
func Workload(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return "pod/" + pod.Name
	}
	name, ok := strings.CutSuffix(owner.Name, "-"+pod.Labels["pod-template-hash"])
	if ok && owner.Kind == "ReplicaSet" {
		return "deployment/" + name
	}
	return strings.ToLower(owner.Kind) + "/" + owner.Name
}

// Restartable reports whether kubectl rollout restart takes a workload.
func Restartable(workload string) bool {
	kind, _, _ := strings.Cut(workload, "/")
	return kind == "deployment" || kind == "statefulset" || kind == "daemonset"
}

// The values of ComputeType for nodes that run no agent of ours.
const (
	AutoMode = "auto"
	Fargate  = "fargate"
	Windows  = "windows"
)

// ComputeType returns what kind of node this is. It is empty for an ordinary one.
func ComputeType(node *corev1.Node) string {
	if node.Labels[corev1.LabelOSStable] == Windows {
		return Windows
	}
	return node.Labels["eks.amazonaws.com/compute-type"]
}
