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

// RecheckQuery after the UID has an agent that holds no credentials for the pod ask AWS once more, as a request would.
const RecheckQuery = "recheck"

// Revision counts the changes to the programs' reports that a reader must know of. Agents from before 1 report
// no Facts beyond the cause, nothing of AgentPod beyond Credentials and Last, and do not recheck.
const Revision = 1

// Agent is one agent's view of itself and of one pod.
type Agent struct {
	Version   string    `json:"version"`
	Revision  int       `json:"revision,omitempty"`
	StartedAt time.Time `json:"startedAt"`
	// NotReady is the reason why it does not serve, or empty.
	NotReady string `json:"notReady,omitempty"`
	// Settings is set if it does not serve because its cluster name or region is wrong.
	Settings *Facts `json:"settings,omitempty"`
	// Standby is set while another process holds the credential port.
	Standby bool `json:"standby,omitempty"`
	// Pod is nil if no request from the pod has reached this agent.
	Pod *AgentPod `json:"pod,omitempty"`
}

// AgentPod is what an agent knows about a pod that has asked for credentials.
type AgentPod struct {
	// Credentials is nil when the agent holds none that are valid.
	Credentials *Credentials `json:"credentials,omitempty"`
	// Stale is set while their association has changed, and AWS has not confirmed them.
	Stale bool `json:"stale,omitempty"`
	// Delivered is what the pod was last given, if the agent knows. Its expiry is the one that the pod was told.
	Delivered *Delivered `json:"delivered,omitempty"`
	// Expected is the association in effect as the agent last saw it. It is nil if the agent has seen neither kind.
	Expected *Expected `json:"expected,omitempty"`
	// Rechecked is set if Last answers a RecheckQuery.
	Rechecked bool `json:"rechecked,omitempty"`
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

// Delivered describes credentials that a pod was given.
type Delivered struct {
	Credentials
	// At is when it last got them.
	At time.Time `json:"at"`
}

// Expected describes an association. Its origin is empty if there is none.
type Expected struct {
	Origin association.Origin `json:"origin,omitempty"`
	Role   string             `json:"role,omitempty"`
}

// Exchange is the outcome of a pod's latest try.
type Exchange struct {
	Time time.Time `json:"time"`
	// Facts has the cause Served if it succeeded.
	Facts
	// Message is for a reader that is too old to know the cause.
	Message string `json:"message,omitempty"`
}
