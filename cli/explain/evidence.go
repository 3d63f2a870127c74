package explain

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/inventory"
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

	namespace *corev1.Namespace
	node      *corev1.Node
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
	// outdated says why last may no longer hold, or is empty.
	outdated string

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
	if e.Container == "" {
		e.containers = inventory.Containers(&e.settings, e.view)
	} else {
		e.containers = slices.DeleteFunc(e.settings.Inspect(e.view), func(c wiring.Status) bool { return c.Container != e.Container })
	}
}

// recall takes the agent's knowledge of the pod from its live view, or from its newest Event.
func (e *evidence) recall() {
	var served time.Time
	if e.asked() {
		e.credentials, e.last = e.live.Pod.Credentials, e.live.Pod.Last
		if given := e.live.Pod.Delivered; given != nil {
			served = given.At
		} else if e.last != nil && e.live.Revision == 0 {
			served = e.last.Time
		}
	}
	// A request with an expired token leads to no exchange, so only its Event tells.
	event := e.lastEvent(func(event *corev1.Event) bool { return event.Source.Component == report.AgentComponent })
	fromEvent := event != nil && (e.last == nil || event.Reason == string(report.TokenExpired) && !event.LastTimestamp.Time.Before(served))
	if fromEvent {
		e.last = cluster.ExchangeOf(event)
	}
	switch {
	case e.last != nil && e.credentials == nil && e.agentLags():
		e.outdated = "the agent has not seen the latest change to its association"
	case e.last == nil, e.asked() && !fromEvent && (e.live.Pod.Rechecked || e.credentials != nil):
	case cluster.Finished(e.pod):
		e.outdated = "the pod has finished"
	case e.live != nil && e.live.StartedAt.After(e.last.Time.Add(time.Second)):
		e.outdated = "its agent has restarted since"
	case e.asked() && !fromEvent && e.live.Revision > 0:
		e.outdated = "AWS has not answered a new try yet"
	default:
		e.outdated = cluster.Outdated(e.last, &e.set, e.agent, e.now)
	}
}

// agentLags reports that the agent goes by another association than the one that the CLI has read.
func (e *evidence) agentLags() bool {
	current := e.set.InEffect()
	return e.asked() && e.live.Pod.Expected != nil && e.set.MirroredKnown && e.set.DeclaredKnown &&
		*e.live.Pod.Expected != report.Expected{Origin: current.Origin, Role: current.Role()}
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

func (e *evidence) lastFailed() bool { return e.lastCause() != "" && e.lastCause() != report.Served }

// presentCause leaves out what may no longer hold.
func (e *evidence) presentCause() report.Cause {
	if e.outdated != "" {
		return ""
	}
	return e.lastCause()
}

func (e *evidence) wired() bool {
	return slices.ContainsFunc(e.containers, func(c wiring.Status) bool { return c.Wired })
}

func (e *evidence) usesIRSA() bool {
	return slices.ContainsFunc(e.containers, func(c wiring.Status) bool { return c.WebIdentity })
}

func (e *evidence) rule() wiring.Rule { return e.settings.Decide(e.view, e.facts).Rule }

// associationsKnown means that an association which was not found does not exist.
func (e *evidence) associationsKnown() bool {
	return !e.facts.EKSUnknown && e.set.DeclaredKnown && !e.aheadOfMirror()
}

// aheadOfMirror reports that admission found an EKS association which the mirror has had no time to list.
func (e *evidence) aheadOfMirror() bool {
	const longestListing = time.Minute
	leader := e.install.Leader.Value
	return e.view.Stamp().Rule == wiring.RuleEKS && !e.set.Sources().EKS && leader != nil && leader.Mirror != nil &&
		leader.Mirror.ListedAt.Sub(e.pod.CreationTimestamp.Time) < longestListing
}

func (e *evidence) ago(t time.Time) string { return check.Span(e.now.Sub(t)) + " ago" }

func (e *evidence) at(t time.Time) string {
	return e.ago(t) + " (" + t.UTC().Format(time.RFC3339) + ")"
}

// kubectl returns a command in the pod's namespace.
func (e *evidence) kubectl(words ...string) check.Command {
	return e.Command.Kubectl(append([]string{"-n", e.name.Namespace}, words...)...)
}

// recreate returns the step that has the pod admitted anew.
func (e *evidence) recreate(lead string) check.Fix {
	workload := cluster.Workload(e.pod)
	switch kind, _, _ := strings.Cut(workload, "/"); {
	case cluster.Restartable(workload):
		return check.Fix{Text: lead + " recreate the pod:", Command: e.kubectl("rollout", "restart", workload)}
	case kind == "pod":
		return check.Fix{Text: lead + " delete the pod and create it again from its manifest. Nothing owns it, so it does not come back by itself."}
	case cluster.Finished(e.pod):
		return check.Fix{Text: lead + " run " + workload + " again."}
	}
	return check.Fix{Text: lead + " have " + workload + " replace the pod:", Command: e.kubectl("delete", "pod", e.pod.Name)}
}
