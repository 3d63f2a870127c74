package kube

import "time"

// EventResource is the collection of Events.
func EventResource() Resource { return Resource{Version: "v1", Plural: "events"} }

// Event is one occurrence, about a pod.
type Event struct {
	Metadata struct {
		Meta
		Annotations map[string]string `json:"annotations,omitempty"`
	} `json:"metadata"`
	InvolvedObject struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Namespace  string `json:"namespace"`
		Name       string `json:"name"`
		UID        string `json:"uid"`
	} `json:"involvedObject"`
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Source  struct {
		Component string `json:"component"`
		Host      string `json:"host,omitempty"`
	} `json:"source"`
	ReportingComponent string    `json:"reportingComponent"`
	FirstTimestamp     time.Time `json:"firstTimestamp"`
	LastTimestamp      time.Time `json:"lastTimestamp"`
	Count              int       `json:"count"`
}

// Identity implements Object.
func (e Event) Identity() Meta { return e.Metadata.Meta }

// NewPodEvent returns a warning with no reason or message yet.
func NewPodEvent(name, component string, pod Key, uid string, at time.Time) Event {
	at = at.UTC().Truncate(time.Second)
	e := Event{Type: "Warning", ReportingComponent: component, FirstTimestamp: at, LastTimestamp: at, Count: 1}
	e.Metadata.Namespace, e.Metadata.Name, e.Source.Component = pod.Namespace, name, component
	about := &e.InvolvedObject
	about.APIVersion, about.Kind, about.Namespace, about.Name, about.UID = "v1", "Pod", pod.Namespace, pod.Name, uid
	return e
}
