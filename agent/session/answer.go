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

// Answer says what a request gets now.
func (s *Session) Answer(r Request, now time.Time) Answer {
	state := s.State(now)
	if state == Ready {
		return Answer{Body: s.grant.body}
	}
	if until := s.holdUntil(r, state); now.Before(until) {
		return Answer{HoldUntil: until}
	}
	switch state {
	case Stale:
		return Answer{Body: s.grant.staleBody(now)}
	case Empty:
		return Answer{Refusal: fault.New(report.UpstreamUnavailable, "AWS has not yet answered for service account "+s.account.String()+
			". The call goes on; try again, and if this lasts, check the node's route to AWS")}
	case Refused:
		return Answer{Refusal: s.failures.latest}
	}
	pending := *s.failures.latest
	pending.Pending = true
	return Answer{Refusal: &pending}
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
