package explain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// evidence is all that could be read about one pod. Whatever is missing or
// unreadable is nil. pod holds secrets, so variables are read only from view.
type evidence struct {
	Options
	*accountEvidence
	now     time.Time
	install *cluster.Install

	pod      *corev1.Pod
	view     *wiring.Pod
	settings wiring.Settings
	facts    wiring.Facts
	// containers leaves out the start gate, and all but Options.Container.
	containers []wiring.Status
	events     []*corev1.Event

	node *corev1.Node
	// agentsKnown means that a nil agent is none.
	agentsKnown     bool
	agent, awsAgent *corev1.Pod
	agentEvents     []*corev1.Event
	live            *report.Agent
	// noLiveView says why live is nil although there may be an agent.
	noLiveView error

	// These come from live, or else from events.
	credentials *report.Credentials
	last        *report.Exchange

	// These are read only when the diagnosis needs them.
	issuer       string
	policies     policies
	webhookIsOut bool

	unread []string
}

// accountEvidence is what the pods of one service account share.
type accountEvidence struct {
	name           association.Account
	account        *corev1.ServiceAccount
	accountMissing bool
	set            association.Set
	mirrored       *association.MirroredObject
	declared       *association.DeclaredObject
	// others holds the cluster's associations, if this account has none.
	others cluster.Associations
	errs   []error
}

// note records a read that failed, and reports whether it succeeded.
func (e *evidence) note(err error) bool {
	if err == nil {
		return true
	}
	for reason := range strings.SplitSeq(err.Error(), "\n") {
		if !slices.Contains(e.unread, reason) {
			e.unread = append(e.unread, reason)
		}
	}
	return false
}

// inspect fills in what follows from the pod and the webhook's settings.
func (e *evidence) inspect() {
	e.settings = e.install.Settings
	if e.install.Leader.Value == nil && e.view.Stamp().Rule.Wires() {
		// The settings are unreadable, but the webhook's own volume shows its audience.
		for _, volume := range e.view.Volumes {
			if volume.Name == e.settings.AgentToken.Volume && len(volume.Tokens) > 0 {
				e.settings.AgentToken.Audience = volume.Tokens[0].Audience
			}
		}
	}
	e.containers = slices.DeleteFunc(e.settings.Inspect(e.view), func(c wiring.Status) bool {
		if e.Container != "" {
			return c.Container != e.Container
		}
		return c.Init && c.Container == wiring.GateContainer
	})
}

// recall takes the agent's knowledge of the pod from its live view, or from its newest Event.
func (e *evidence) recall() {
	if e.live != nil && e.live.Pod != nil {
		e.credentials, e.last = e.live.Pod.Credentials, e.live.Pod.Last
	}
	event := e.lastEvent(func(event *corev1.Event) bool { return event.Source.Component == report.AgentComponent })
	// A request with an expired token leads to no exchange, so only its Event tells.
	if event == nil || e.last != nil && (event.Reason != string(report.TokenExpired) || event.LastTimestamp.Time.Before(e.last.Time)) {
		return
	}
	message, id, _ := strings.Cut(event.Message, " (AWS request id ")
	e.last = &report.Exchange{Time: event.LastTimestamp.Time, Cause: report.Cause(event.Reason), Message: message, RequestID: strings.TrimSuffix(id, ")")}
	if event.Reason == report.ReasonRecovered {
		e.last.Cause = report.Served
	}
}

func (e *evidence) lastEvent(match func(*corev1.Event) bool) *corev1.Event {
	for _, event := range slices.Backward(e.events) {
		if match(event) {
			return event
		}
	}
	return nil
}

func (e *evidence) lastCause() report.Cause {
	if e.last == nil {
		return ""
	}
	return e.last.Cause
}

func (e *evidence) wired() bool {
	return slices.ContainsFunc(e.containers, func(c wiring.Status) bool { return c.Wired })
}

func (e *evidence) usesIRSA() bool {
	return slices.ContainsFunc(e.containers, func(c wiring.Status) bool { return c.WebIdentity })
}

func (e *evidence) rule() wiring.Rule { return e.settings.Decide(e.view, e.facts).Rule }

// associationsKnown means that an association which was not found does not exist.
func (e *evidence) associationsKnown() bool { return !e.facts.EKSUnknown && e.set.DeclaredKnown }

func (e *evidence) ago(t time.Time) string { return check.Span(e.now.Sub(t)) + " ago" }

// kubectl returns a command in the pod's namespace.
func (e *evidence) kubectl(words ...string) check.Command {
	return e.Command.Kubectl(append([]string{"-n", e.name.Namespace}, words...)...)
}

// recreate returns the step that has the pod admitted anew.
func (e *evidence) recreate(lead string) check.Fix {
	workload := cluster.Workload(e.pod)
	switch kind, _, _ := strings.Cut(workload, "/"); {
	case kind == "deployment" || kind == "statefulset" || kind == "daemonset":
		return check.Fix{Text: lead + " recreate the pod:", Command: e.kubectl("rollout", "restart", workload)}
	case kind == "pod":
		return check.Fix{Text: lead + " delete the pod and create it again from its manifest. Nothing owns it, so it does not come back by itself."}
	case cluster.Finished(e.pod):
		return check.Fix{Text: lead + " run " + workload + " again."}
	}
	return check.Fix{Text: lead + " have " + workload + " replace the pod:", Command: e.kubectl("delete", "pod", e.pod.Name)}
}
