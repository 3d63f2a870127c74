package repair

import (
	"cmp"
	"encoding/json"
	"strconv"
	"unique"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

// podObject is a pod as repair reads it.
type podObject struct {
	fields podFields
	view   wiring.Pod
}

type podFields struct {
	Metadata struct {
		kube.Meta
		UID               string            `json:"uid"`
		DeletionTimestamp string            `json:"deletionTimestamp"`
		Labels            map[string]string `json:"labels"`
		OwnerReferences   []struct {
			APIVersion string `json:"apiVersion"`
			Kind       string `json:"kind"`
			UID        string `json:"uid"`
			Controller bool   `json:"controller"`
		} `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Conditions []struct {
			Type   string `json:"type"`
			Status string `json:"status"`
		} `json:"conditions"`
		InitContainerStatuses []containerStatus `json:"initContainerStatuses"`
		ContainerStatuses     []containerStatus `json:"containerStatuses"`
	} `json:"status"`
}

type containerStatus struct {
	RestartCount int `json:"restartCount"`
}

func (o podObject) Identity() kube.Meta { return o.fields.Metadata.Meta }

func (o *podObject) UnmarshalJSON(data []byte) error {
	// A bookmark has no spec. Its view stays empty, which reads as nothing to wire.
	_ = o.view.UnmarshalJSON(data)
	return json.Unmarshal(data, &o.fields)
}

// pod is what is kept of an unwired pod, or of one of podcreds' own. Most pods
// of a cluster are unwired, so shared strings are interned.
type pod struct {
	uid     string
	account unique.Handle[association.Account]
	node    unique.Handle[string]
	// failing is zero unless the pod is in a state that eviction may cure.
	failing     owner
	component   component
	ready       bool
	hostNetwork bool
	lateBinding wiring.Toggle
}

// owner identifies a ReplicaSet, or a DaemonSet on one node, at one revision.
type owner = unique.Handle[string]

type component uint8

const (
	workload component = iota
	agent
	webhook
)

// reduce drops the pods that repair has no business with. Windows and Fargate
// have no agent, so wiring would not help there.
func (r *Repairer) reduce(o *podObject) (pod, bool) {
	f, view := &o.fields, &o.view
	if f.Metadata.DeletionTimestamp != "" {
		return pod{}, false
	}
	p := pod{
		uid:         f.Metadata.UID,
		account:     unique.Make(association.Account{Namespace: f.Metadata.Namespace, Name: view.ServiceAccount}),
		node:        unique.Make(f.Spec.NodeName),
		hostNetwork: view.HostNetwork,
		lateBinding: view.LateBinding(),
	}
	for _, condition := range f.Status.Conditions {
		p.ready = p.ready || condition.Type == "Ready" && condition.Status == "True"
	}
	if labels := f.Metadata.Labels; f.Metadata.Namespace == r.config.Namespace && labels["app.kubernetes.io/name"] == "podcreds" {
		p.component = map[string]component{"agent": agent, "webhook": webhook}[labels["app.kubernetes.io/component"]]
	}
	if p.component != workload {
		return p, true
	}
	if !p.ready && (restarted(f.Status.InitContainerStatuses) || restarted(f.Status.ContainerStatuses)) {
		p.failing = ownerOf(f)
	}
	return p, !view.Windows && !view.Fargate && len(r.config.Settings.Unwired(view)) > 0
}

func restarted(statuses []containerStatus) bool {
	for _, status := range statuses {
		if status.RestartCount > 0 {
			return true
		}
	}
	return false
}

// ownerOf returns zero unless the pod's controller is sure to replace it.
func ownerOf(f *podFields) owner {
	labels := f.Metadata.Labels
	revision := cmp.Or(labels["controller-revision-hash"], labels["pod-template-hash"])
	for _, ref := range f.Metadata.OwnerReferences {
		if !ref.Controller || ref.APIVersion != "apps/v1" {
			continue
		}
		switch ref.Kind {
		case "ReplicaSet":
			return unique.Make(ref.UID + "/" + revision)
		case "DaemonSet":
			return unique.Make(ref.UID + "/" + revision + "/" + f.Spec.NodeName)
		}
	}
	return owner{}
}

// view rebuilds as much of the pod as the rules read.
func (p pod) view() *wiring.Pod {
	account := p.account.Value()
	view := &wiring.Pod{Namespace: account.Namespace, ServiceAccount: account.Name, HostNetwork: p.hostNetwork}
	if p.lateBinding.Decides() {
		view.Labels = map[string]string{wiring.LateBindingLabel: strconv.FormatBool(p.lateBinding == wiring.On)}
	}
	return view
}
