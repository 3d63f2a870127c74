package watches

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
	"unique"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

// podObject is a pod as the leader reads it.
type podObject struct {
	fields podFields
	view   wiring.Pod
}

type podFields struct {
	Metadata struct {
		kube.Meta
		UID               string    `json:"uid"`
		CreationTimestamp time.Time `json:"creationTimestamp"`
		DeletionTimestamp string    `json:"deletionTimestamp"`
		Labels            struct {
			Revision  string `json:"controller-revision-hash"`
			Name      string `json:"app.kubernetes.io/name"`
			Component string `json:"app.kubernetes.io/component"`
		} `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Conditions            []condition       `json:"conditions"`
		InitContainerStatuses []containerStatus `json:"initContainerStatuses"`
		ContainerStatuses     []containerStatus `json:"containerStatuses"`
	} `json:"status"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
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

// Pod is what is kept of a pod that has not finished.
type Pod struct {
	UID      string
	Template Shared
	Node     unique.Handle[string]
	// Created is in seconds, by the API server's clock.
	Created int64
	Ready   bool
	// Restarted means that a container has restarted.
	Restarted   bool
	Terminating bool
	// Unwired means that it lacks wiring which admission would give it if its account had an association.
	Unwired bool
}

// Shared is an interned Template, since a workload's pods have the same one.
type Shared = unique.Handle[Template]

// Template is what a pod has from its workload.
type Template struct {
	Account    association.Account
	Controller wiring.Controller
	// Revision tells apart the versions of a DaemonSet or StatefulSet.
	Revision            string
	LateBinding, Repair wiring.Toggle
	Wait                string
	HostNetwork         bool
	Windows, Fargate    bool
	AvoidsDisruption    bool
	// IsAgent marks podcreds' own agent.
	IsAgent bool
	// IsAWSAgent marks AWS's, and AsksAgent a pod that is wired to either.
	IsAWSAgent, AsksAgent bool
}

func (w *Watches) keepPod(o *podObject) (Pod, bool) {
	f, view := &o.fields, &o.view
	labels := &f.Metadata.Labels
	own := f.Metadata.Namespace == w.config.Namespace && labels.Name == "podcreds"
	restarted := func(status containerStatus) bool { return status.RestartCount > 0 }
	return Pod{
		UID: f.Metadata.UID,
		Template: unique.Make(Template{
			Account:    association.Account{Namespace: f.Metadata.Namespace, Name: view.ServiceAccount},
			Controller: view.Controller, Revision: labels.Revision,
			LateBinding: view.LateBinding(), Repair: view.Repair(), Wait: cmp.Or(view.Annotations[wiring.WaitAnnotation], view.Labels[wiring.WaitAnnotation]),
			HostNetwork: view.HostNetwork, Windows: view.Windows, Fargate: view.Fargate, AvoidsDisruption: view.AvoidsDisruption(),
			IsAgent:    own && labels.Component == "agent",
			IsAWSAgent: f.Metadata.Namespace == "kube-system" && labels.Name == "eks-pod-identity-agent",
			AsksAgent:  !view.Agentless() && (slices.ContainsFunc(view.Containers, w.asksAgent) || slices.ContainsFunc(view.InitContainers, w.asksAgent)),
		}),
		Node:        unique.Make(f.Spec.NodeName),
		Created:     f.Metadata.CreationTimestamp.Unix(),
		Ready:       slices.Contains(f.Status.Conditions, condition{"Ready", "True"}),
		Restarted:   slices.ContainsFunc(f.Status.InitContainerStatuses, restarted) || slices.ContainsFunc(f.Status.ContainerStatuses, restarted),
		Terminating: f.Metadata.DeletionTimestamp != "",
		Unwired:     !own && len(w.config.Settings.Unwired(view)) > 0,
	}, true
}

func (w *Watches) asksAgent(c wiring.Container) bool {
	uri, _ := c.Lookup(wiring.EnvFullURI)
	return uri.Value != "" && (uri.Value == w.config.Settings.AgentURI || uri.Value == wiring.DefaultURI)
}

// View rebuilds as much of a pod as the wiring rules read.
func (t Template) View() *wiring.Pod {
	return &wiring.Pod{
		Namespace: t.Account.Namespace, ServiceAccount: t.Account.Name, HostNetwork: t.HostNetwork, Windows: t.Windows, Fargate: t.Fargate,
		Labels:      map[string]string{wiring.LateBindingLabel: map[wiring.Toggle]string{wiring.On: "true", wiring.Off: "false"}[t.LateBinding]},
		Annotations: map[string]string{wiring.WaitAnnotation: t.Wait},
	}
}
