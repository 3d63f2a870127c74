package explain

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// longestSession is the longest that an SDK can live on one answer.
const longestSession = 12 * time.Hour

// exchange says what came of the pod's requests.
func (e *evidence) exchange() (check.Check, bool) {
	cause := e.lastCause()
	switch {
	case e.credentials != nil && cause != report.TokenExpired:
		return e.served(), false
	case cause != "" && cause != report.Served:
		return e.refused(), false
	case cause == report.Served && e.asked():
		return check.New(check.OK, "", "served "+e.when(), "The agent holds no credentials for it now, and gets new ones when it next asks."), false
	case cause == report.Served:
		return check.New(check.OK, "", e.last.Message, "That was "+e.when(), e.source()), false
	case e.asked():
		return check.New(check.Unknown, check.Cause(report.UpstreamUnavailable), "the pod has asked, and AWS has yet to answer. Try again in 10 s"), false
	case e.gateGotNoAnswer():
		return check.New(check.Problem, NoRequest, "the start gate cannot connect to the agent").With(e.networkSuspects(true)...), false
	case e.pod.Status.Phase == corev1.PodPending && !e.anyContainerRan():
		return e.notStarted("no container has started, so nothing has asked"), false
	case e.live == nil || cluster.Finished(e.pod):
		return check.New(check.Unknown, NoLiveView, "no Event shows a refusal, so the pod was served, never asked, or last asked over an hour ago", e.source()).
			With(check.Fix{Text: "If the program has no credentials, its requests probably do not reach the agent."}).With(e.suspects()...), false
	case e.live.StartedAt.After(e.pod.CreationTimestamp.Add(time.Second)) && e.now.Sub(e.live.StartedAt) < longestSession:
		return check.New(check.Unknown, NoRequest, "no request since the agent started, "+e.ago(e.live.StartedAt),
			"The pod is older, so its SDK may still hold credentials from the agent before.").With(e.suspects()...), false
	}
	return check.New(check.Problem, NoRequest, "wired, but no request from it has reached the agent",
		"That is harmless if the program has not called AWS lately.").With(e.suspects()...), false
}

func (e *evidence) asked() bool { return e.live != nil && e.live.Pod != nil }

func (e *evidence) anyContainerRan() bool {
	return slices.ContainsFunc(slices.Concat(e.pod.Status.InitContainerStatuses, e.pod.Status.ContainerStatuses), func(s corev1.ContainerStatus) bool {
		return s.State.Waiting == nil || s.RestartCount > 0
	})
}

// gateGotNoAnswer is the one sign of a blocked network that a tenant can see.
func (e *evidence) gateGotNoAnswer() bool {
	return slices.ContainsFunc(e.pod.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool {
		ended := s.State.Terminated
		if ended == nil {
			ended = s.LastTerminationState.Terminated
		}
		return s.Name == wiring.GateContainer && ended != nil && ended.ExitCode != 0 && strings.Contains(ended.Message, "no agent answers")
	})
}

// when dates the last exchange.
func (e *evidence) when() string {
	if e.last.RequestID == "" {
		return e.ago(e.last.Time) + "."
	}
	return e.ago(e.last.Time) + ", with AWS request id " + e.last.RequestID + "."
}

// source owns up to an answer that is not live.
func (e *evidence) source() string {
	if e.noLiveView == nil || cluster.Finished(e.pod) {
		return "This comes from the pod's Events."
	}
	return "This comes from the pod's Events, not from the agent: " + e.noLiveView.Error() + "."
}

func (e *evidence) served() check.Check {
	c := e.credentials
	result := check.New(check.OK, "", fmt.Sprintf("has %s until %s (%s from now)", c.Role, c.Expires.UTC().Format(time.RFC3339), check.Span(c.Expires.Sub(e.now))),
		"Access key id "+c.AccessKeyID+".")
	current := e.set.InEffect()
	switch cause := e.lastCause(); {
	case cause != "" && cause != report.Served:
		result.Level, result.Cause = check.Warning, check.Cause(cause)
		result.Details = append(result.Details, "Renewal failed "+e.when(), e.last.Message)
		return result.With(e.remedies()...)
	case cause == report.Served:
		result.Details = append(result.Details, "The last exchange was "+e.when())
	}
	if slices.ContainsFunc(e.view.InitContainers, func(c wiring.Container) bool { return c.Name == wiring.GateContainer }) {
		result.Details = append(result.Details, "The start gate's request counts too, so this does not show that the program's SDK has asked.")
	}
	var held string
	switch {
	// EKS Auth does not tell a role's path.
	case current.Role() != "" && path.Base(current.Role()) != path.Base(c.Role):
		held = "That is not the association's role. The agent switches once AWS has caught up."
	case !current.Exists() && e.associationsKnown():
		held = "The account's association is gone, or too new to be mirrored."
	case current.Modified && current.ChangedAt.After(e.pod.CreationTimestamp.Time) && e.now.Sub(current.ChangedAt) < longestSession:
		held = "The association changed " + e.ago(current.ChangedAt) + ", after the pod started."
	default:
		return result
	}
	result.Level, result.Cause, result.Details = check.Warning, CredentialsHeld, append(result.Details, held)
	return result.With(e.recreate("An SDK keeps the credentials that it has until they nearly expire. To make it ask now,"),
		check.Fix{Text: "They stay valid at AWS even then. To end them early, revoke the old role's active sessions in IAM."})
}

func (e *evidence) refused() check.Check {
	cause := check.Cause(e.last.Cause)
	summary := map[report.Cause]string{
		report.TrustRefused:   "the role's trust policy refuses",
		report.NodeRoleDenied: "the node's role may not call EKS Auth",
		report.Throttled:      "AWS is throttling",
		report.NoAssociation:  "the association has not reached EKS Auth, or came after the pod last asked",
	}[e.last.Cause]
	if summary == "" {
		summary = fmt.Sprintf("refused with %.63s", cause)
	}
	if e.last.Cause == report.NoAssociation {
		return check.New(check.Problem, AssociationPending, summary, "The pod was refused "+e.when()).
			With(check.Fix{Text: "Let the program try again; it needs no restart. If this lasts over 90 s, check that the chart's clusterName and region are this cluster's."})
	}
	result := check.New(check.Problem, cause, summary, "The pod was refused "+e.when(), e.last.Message)
	if !e.asked() {
		result.Details = append(result.Details, e.source())
	}
	return result.With(e.remedies()...)
}
