package session

import (
	"time"

	"podcreds.io/podcreds/internal/report"
)

// Report describes the session without its secrets. A try that began at or after recheckAt, unless that is zero, counts as a recheck.
func (s *Session) Report(now Now, recheckAt time.Time) *report.AgentPod {
	pod := &report.AgentPod{Stale: s.State(now.Time) == Stale, Rechecked: !recheckAt.IsZero() && !s.last.beganAt.Before(recheckAt)}
	if last := s.last.report; last.Cause != "" {
		if pod.Last = &last; last.Cause != report.Served {
			last.Message = last.Describe()
		}
	}
	if s.grant.valid(now.Time) {
		pod.Credentials = new(s.grant.describe(s.grant.Credentials.Expires))
	}
	if d := &s.delivered; !d.At.IsZero() {
		pod.Delivered = &report.Delivered{Credentials: d.Credentials, At: now.Wall.Add(d.At.Sub(now.Time))}
	}
	if set := &s.view.Set; set.MirroredKnown || set.DeclaredKnown {
		pod.Expected = &report.Expected{Origin: set.InEffect().Origin, Role: set.InEffect().Role()}
	}
	return pod
}
