package explain

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// longestSession is the longest that an SDK can live on one answer.
const longestSession = 12 * time.Hour

// exchange says what came of the pod's requests, and what its next one gets.
func (e *evidence) exchange() (check.Check, bool) {
	cause := e.lastCause()
	switch gate := e.gateFailure(); {
	case e.credentials != nil && cause != report.TokenExpired:
		return e.served(), false
	case e.lastFailed():
		return e.refused(), false
	case cause == report.Served && e.outdated != "":
		return check.New(check.Unknown, NoLiveView, "was served "+e.when(), "That may no longer hold: "+e.outdated+".", e.source()), false
	case cause == report.Served:
		return check.New(check.OK, "", "was given "+cmp.Or(e.last.Role, "credentials")+" "+e.when(), e.source()), false
	case e.asked():
		return check.New(check.Unknown, check.Cause(report.UpstreamUnavailable), "the pod has asked, and AWS has yet to answer. Try again in 10 s"), false
	case report.Tagged(gate) == report.NoAnswer:
		return check.New(check.Problem, NoRequest, "the start gate cannot connect to the agent").With(e.networkSuspects(true)...), false
	case gate != "":
		return check.New(check.Unknown, NoRequest, "the start gate has failed, and the agent's reason is not known", gate).With(e.networkSuspects(true)...), false
	case e.pod.Status.Phase == corev1.PodPending && !e.anyContainerRan():
		return e.notStarted("no container has started, so nothing has asked"), false
	case e.live == nil:
		return check.New(check.Unknown, NoLiveView, "no Event shows a refusal, so the pod was served, never asked, or last asked over an hour ago", e.source()).
			With(check.Fix{Text: "If the program has no credentials, its requests probably do not reach the agent."}).With(e.suspects()...), false
	case e.live.StartedAt.After(e.pod.CreationTimestamp.Add(time.Second)) && e.now.Sub(e.live.StartedAt) < longestSession:
		return check.New(check.Unknown, NoRequest, "no request since the agent started, "+e.ago(e.live.StartedAt),
			"The pod is older, so its SDK may still hold credentials from the agent before.").With(e.suspects()...), false
	}
	return check.New(check.Unknown, NoRequest, "wired, but no request from it has reached the agent",
		"That is harmless if the program has not called AWS lately.").With(e.suspects()...), false
}

// ended stands in for the links of a pod that has finished. What follows it is about the next pod.
func (e *evidence) ended() (check.Check, bool) {
	const next = "The pod has finished. The checks below are about a new one."
	switch {
	case e.lastFailed():
		result := e.refused()
		result.Details = append(result.Details, next)
		if e.last.Cause == report.NoAssociation && (e.set.Any() || e.associationsKnown()) {
			// The next links tell whether that is still so.
			result.Level, result.Fixes = check.Past, nil
		}
		return result, true
	case !e.wired() && !e.usesIRSA():
		return check.New(check.Past, NotWired, "was not wired when it was created, "+e.at(e.pod.CreationTimestamp.Time), next), true
	}
	return check.New(check.Note, "", "no Event shows that it was refused", next), true
}

func (e *evidence) asked() bool { return e.live != nil && e.live.Pod != nil }

func (e *evidence) anyContainerRan() bool {
	return slices.ContainsFunc(slices.Concat(e.pod.Status.InitContainerStatuses, e.pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
		return s.State.Waiting == nil || s.RestartCount > 0
	})
}

// gateFailure returns the last words of a start gate that has not passed. They are the one sign of a blocked network that a tenant can see.
func (e *evidence) gateFailure() string {
	for _, s := range e.pod.Status.InitContainerStatuses {
		if ended := cmp.Or(s.State.Terminated, s.LastTerminationState.Terminated); s.Name == wiring.GateContainer && ended != nil && ended.ExitCode != 0 {
			return ended.Message
		}
	}
	return ""
}

// when dates the last exchange.
func (e *evidence) when() string {
	if e.last.RequestID == "" {
		return e.at(e.last.Time) + "."
	}
	return e.at(e.last.Time) + ", with AWS request id " + e.last.RequestID + "."
}

// source owns up to an answer that is not live.
func (e *evidence) source() string {
	switch {
	case e.asked():
		return "This comes from the agent."
	case e.noLiveView == nil:
		return "This comes from the pod's Events."
	}
	return "This comes from the pod's Events, not from the agent: " + e.noLiveView.Error() + "."
}

func (e *evidence) until(c *report.Credentials) string {
	return fmt.Sprintf("%s until %s (%s from now)", c.Role, c.Expires.UTC().Format(time.RFC3339), check.Span(c.Expires.Sub(e.now)))
}

// held returns what the pod's SDK was last given, if the agent knows and it is still valid.
func (e *evidence) held() *report.Delivered {
	if !e.asked() || e.live.Pod.Delivered == nil || !e.live.Pod.Delivered.Expires.After(e.now) {
		return nil
	}
	return e.live.Pod.Delivered
}

func (e *evidence) holds() []string {
	if held := e.held(); held != nil {
		return []string{"The pod holds " + e.until(&held.Credentials) + ". It got that " + e.ago(held.At) + "."}
	}
	return nil
}

func (e *evidence) served() check.Check {
	if result, changing := e.changing(); changing {
		return result
	}
	c, held, current := e.credentials, e.held(), e.set.InEffect()
	result := check.New(check.OK, "", "has "+e.until(c), "Access key id "+c.AccessKeyID+".")
	if held == nil && e.live.Revision > 0 || held != nil && !association.SameRole(held.Role, c.Role) {
		result.Summary = "gets " + c.Role + " at its next request"
	}
	switch cause := e.lastCause(); {
	case e.lastFailed():
		result.Level, result.Cause = check.Warning, check.Cause(cause)
		result.Details = append(result.Details, "Renewal failed "+e.when(), e.sentence())
		return result.With(e.remedies()...)
	case cause == report.Served:
		result.Details = append(result.Details, "The last exchange was "+e.when())
	}
	if slices.ContainsFunc(e.view.InitContainers, func(c wiring.Container) bool { return c.Name == wiring.GateContainer }) {
		result.Details = append(result.Details, "The start gate's request counts too, so this does not show that the program's SDK has asked.")
	}
	switch {
	case held != nil && !association.SameRole(held.Role, c.Role):
		result.Details = append(append(result.Details, e.holds()...), "Its SDK asks again shortly before then.")
	case current.Origin == association.EKS && current.Modified && current.ChangedAt.After(e.pod.CreationTimestamp.Time):
		result.Details = append(result.Details, "The association was changed "+e.ago(current.ChangedAt)+", after the pod started. An SDK keeps what it got before until that expires.")
	default:
		return result
	}
	result.Level, result.Cause = check.Warning, CredentialsHeld
	return result.With(e.recreate("To have the change now,"))
}

// changing reports credentials that the agent is about to replace or drop.
func (e *evidence) changing() (check.Check, bool) {
	pod, current := e.live.Pod, e.set.InEffect()
	differs := current.Role() != "" && current.Origin != association.Expected && !association.SameRole(current.Role(), e.credentials.Role) ||
		!current.Exists() && e.associationsKnown()
	// Credentials that differ from an association which the agent has seen are AWS's own, later word.
	seen := pod.Expected != nil && !e.agentLags()
	then := "nothing"
	switch {
	case current.Exists() && current.Origin != association.Expected:
		then = cmp.Or(current.Role(), "the new role")
	case !e.associationsKnown():
		then = "whatever AWS answers"
	}
	result := check.New(check.Unknown, ChangePending, "its association has changed: it gets "+e.credentials.Role+" for now, and then "+then, e.holds()...)
	switch {
	case pod.Stale:
		result.Details = append(result.Details, "The agent switches when AWS confirms the change, which takes up to 90 s. Until then it gives 15 minutes at a time.")
	case !differs || seen:
		return check.Check{}, false
	case e.live.Revision == 0:
		result.Details = append(result.Details, e.tooOld("what the pod holds, or whether it has seen the change"))
	default:
		result.Details = append(result.Details, "The agent has not seen the change yet. If that lasts, it cannot read associations.")
	}
	if e.lastFailed() {
		result.Details = append(result.Details, "AWS was last asked "+e.when(), e.sentence())
	}
	return result.With(check.Fix{Text: "Wait for it:", Command: e.Command.Podcreds("-n", e.name.Namespace, "explain", e.pod.Name, "--wait", "2m")},
		e.recreate("An SDK keeps what it holds until that expires. To end that sooner, wait and then")), true
}

func (e *evidence) tooOld(what string) string {
	return "The agent is older than this CLI, and does not tell " + what + "."
}

// advice is false for an agent whose facts this CLI cannot put into words, because one of the two is older.
func (e *evidence) advice() (report.Advice, bool) {
	advice, known := e.last.Advice()
	return advice, known && e.last.Account != association.Account{}
}

func (e *evidence) sentence() string {
	if advice, ok := e.advice(); ok {
		return advice.Sentence
	}
	return cmp.Or(e.last.Message, fmt.Sprintf("refused with %.63s", e.last.Cause))
}

func (e *evidence) refused() check.Check {
	result := check.New(check.Problem, check.Cause(e.last.Cause), e.sentence(), "The pod was refused "+e.when())
	fixes := e.remedies()
	if _, ok := e.advice(); !ok {
		result.Details = append(result.Details, "The agent is of another version than this CLI, which can only pass on its words.")
	}
	if e.last.Detail != "" {
		result.Details = append(result.Details, "Details: "+e.last.Detail)
	}
	if e.last.Cause == report.NoAssociation && e.set.Any() {
		result.Cause, result.Summary = AssociationPending, "the association has not reached EKS Auth or the agent"
		fixes = []check.Fix{{Text: "Let the program try again; it needs no restart. If this lasts over 90 s, check that the chart's clusterName and region are this cluster's."}}
	}
	if e.outdated != "" {
		result.Level, result.Summary = check.Unknown, "in the past: "+e.sentence()
		result.Details = append(result.Details, "That may no longer hold: "+e.outdated+".")
	}
	if result.Details = append(result.Details, e.holds()...); !e.asked() && !cluster.Finished(e.pod) {
		result.Details = append(result.Details, e.source())
	}
	return result.With(fixes...)
}
