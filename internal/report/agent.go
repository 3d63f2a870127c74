// Package report holds what the running programs tell the CLI. Nothing in it is secret.
package report

import (
	"time"

	"podcreds.io/podcreds/internal/association"
)

// AgentPodPath serves an Agent on the agent's probe port, when a pod's UID follows it.
const AgentPodPath = "/v1/pods/"

const (
	// AgentComponent is the source of the agent's Events.
	AgentComponent = "podcreds-agent"
	// ReasonRecovered is an Event's reason once a pod that was refused has credentials. Other Events have a Cause.
	ReasonRecovered = "CredentialsIssued"
)

// Agent is one agent's view of itself and of one pod.
type Agent struct {
	Version   string    `json:"version"`
	StartedAt time.Time `json:"startedAt"`
	// NotReady is the reason why it does not serve, or empty.
	NotReady string `json:"notReady,omitempty"`
	// Standby is set while another process holds the credential port.
	Standby bool `json:"standby,omitempty"`
	// Pod is nil if no request from the pod has reached this agent.
	Pod *AgentPod `json:"pod,omitempty"`
}

// AgentPod is what an agent knows about a pod that has asked for credentials.
type AgentPod struct {
	// Credentials is nil when the agent holds none that are valid.
	Credentials *Credentials `json:"credentials,omitempty"`
	// Last is nil until the first exchange has ended.
	Last *Exchange `json:"last,omitempty"`
}

// Credentials describes credentials without their secrets.
type Credentials struct {
	Origin association.Origin `json:"origin"`
	// Role is the role's ARN. For an EKS association it lacks the role's path, which EKS Auth does not tell.
	Role        string    `json:"role"`
	AccessKeyID string    `json:"accessKeyId"`
	Expires     time.Time `json:"expires"`
}

// Exchange is the outcome of a pod's latest try.
type Exchange struct {
	Time time.Time `json:"time"`
	// Cause is Served if it succeeded.
	Cause     Cause  `json:"cause"`
	Message   string `json:"message,omitempty"`
	RequestID string `json:"requestId,omitempty"`
}

// Cause classifies an outcome. It is the error body's code, the Event's reason and the metrics' label.
type Cause string

// The causes. docs/troubleshooting.md gives the fix for each.
const (
	Served              Cause = "Served"
	MissingToken        Cause = "MissingToken"
	MalformedToken      Cause = "MalformedToken"
	TokenRejected       Cause = "TokenRejected"
	TokenExpired        Cause = "TokenExpired"
	WrongNode           Cause = "WrongNode"
	PodGone             Cause = "PodGone"
	NoAssociation       Cause = "NoAssociation"
	AssociationUnknown  Cause = "AssociationUnknown"
	TrustRefused        Cause = "TrustRefused"
	NodeRoleDenied      Cause = "NodeRoleDenied"
	NodeCredentials     Cause = "NodeCredentials"
	RequestRejected     Cause = "RequestRejected"
	Throttled           Cause = "Throttled"
	UpstreamUnavailable Cause = "UpstreamUnavailable"
	TooManyRequests     Cause = "TooManyRequests"
)
