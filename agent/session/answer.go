package session

import (
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/internal/report"
)

// briefHold is how long a request that could be answered waits for a better answer. Most clients hang up after 1 s.
const briefHold = 750 * time.Millisecond

// Request is one request for credentials.
type Request struct {
	arrived time.Time
	// triesBefore is the number of tries that had ended when it arrived.
	triesBefore int
}

// Answer has exactly one of its fields set.
type Answer struct {
	// Body holds the credentials. It is shared, and must not be changed.
	Body    []byte
	Refusal *fault.Error
	// HoldUntil is when to look again, if no event comes first.
	HoldUntil time.Time
}

// Answer says what a request gets now. Credentials count as delivered.
func (s *Session) Answer(r Request, now time.Time) Answer {
	state := s.State(now)
	if state == Ready {
		s.deliver(s.grant.Credentials.Expires, now)
		s.delivered.grant = s.grant
		return Answer{Body: s.grant.body}
	}
	if until := s.holdUntil(r, state); now.Before(until) {
		return Answer{HoldUntil: until}
	}
	switch state {
	case Stale:
		s.deliver(s.grant.staleExpiry(now), now)
		return Answer{Body: s.grant.Credentials.Body(s.delivered.Credentials.Expires)}
	case Empty:
		return Answer{Refusal: fault.New(report.UpstreamUnavailable, s.account, "the call is still under way")}
	case Refused:
		return Answer{Refusal: s.failures.latest}
	}
	pending := *s.failures.latest
	pending.Pending = true
	return Answer{Refusal: &pending}
}

func (s *Session) deliver(expires, now time.Time) {
	next := delivery{Credentials: s.grant.describe(expires), At: now}
	s.notes.Save = s.notes.Save || s.caches() && next.Credentials != s.delivered.Credentials
	s.delivered = next
}

func (s *Session) holdUntil(r Request, state State) time.Time {
	switch hold := r.arrived.Add(s.policy.Hold); {
	case state == Empty, state == Failing:
		return hold
	case state == Waiting:
		return earlier(hold, s.windowCloses())
	case state == Stale && (s.demand == changed || s.call.phase != idle && s.call.kind == scheduler.Change):
		// The call that follows a change usually brings the new credentials.
		return earlier(hold, earlier(r.arrived, s.changedAt).Add(briefHold))
	case state == Refused && s.call.phase != idle && s.last.count == r.triesBefore:
		return earlier(hold, r.arrived.Add(briefHold))
	}
	return time.Time{}
}
