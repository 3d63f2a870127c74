package report

import (
	"encoding/json"
	"regexp"

	"podcreds.io/podcreds/internal/association"
)

// Facts say what happened to a pod's request. Programs read these, and never a message.
// Agents and CLIs of different versions exchange them, so fields only ever get added.
type Facts struct {
	Cause Cause `json:"cause"`
	// Account is zero for a request with no readable token, and in what an agent from before Revision 1 reports.
	Account association.Account `json:"serviceAccount,omitzero"`
	// Origin is EKS for a call to EKS Auth, Declared for one to STS, and empty if AWS had no part.
	Origin association.Origin `json:"origin,omitempty"`
	// Role is the role that was issued or asked for. EKS Auth does not name one that it refuses.
	Role string `json:"role,omitempty"`
	// Caller is the role that asked: the first of a chain, or the name of the node's.
	Caller string `json:"caller,omitempty"`
	// Cluster and Region are the agent's settings, for a call to EKS Auth.
	Cluster string `json:"cluster,omitempty"`
	Region  string `json:"region,omitempty"`
	// Code is AWS's error code.
	Code      string `json:"code,omitempty"`
	RequestID string `json:"requestId,omitempty"`
	// Detail is for people: AWS's own message, or which of several checks failed.
	Detail string `json:"detail,omitempty"`
}

// FactsAnnotation holds an Event's Facts as JSON, for users who may read nothing else.
const FactsAnnotation = "podcreds.io/facts"

// Annotations returns those of an Event about the facts.
func (f *Facts) Annotations() map[string]string {
	// A struct of strings always encodes.
	data, _ := json.Marshal(f)
	return map[string]string{FactsAnnotation: string(data)}
}

// FactsOf reads an Event's annotations. It is false for an Event that has none.
func FactsOf(annotations map[string]string) (Facts, bool) {
	var facts Facts
	err := json.Unmarshal([]byte(annotations[FactsAnnotation]), &facts)
	return facts, err == nil && facts.Cause != ""
}

// Tag marks a cause in text that reaches its reader through the kubelet: a probe's output, or a termination message.
func Tag(cause Cause) string { return " (cause=" + string(cause) + ")" }

var tag = regexp.MustCompile(` \(cause=(\w+)\)`)

// Tagged returns the cause that a text is marked with, or "".
func Tagged(text string) Cause {
	if match := tag.FindStringSubmatch(text); match != nil {
		return Cause(match[1])
	}
	return ""
}
