// Package session is one pod's credentials as a state machine. Events and the time
// go in (events.go). The answer to a request (answer.go) and the next wanted call
// (plan.go) come out. CONTRIBUTING.md has the same states and events as a table.
//
// It takes no lock, reads no clock, draws no random number and does no I/O.
package session

import (
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// State says what a session has, and so how it answers and when it calls AWS.
type State uint8

const (
	// Empty has no credentials, and its last call did not fail.
	Empty State = iota
	// Ready has credentials.
	Ready
	// Stale has credentials whose association has changed or gone, and that AWS has not confirmed since.
	Stale
	// Failing has no credentials because of a temporary failure.
	Failing
	// Waiting was refused, but its association may be on its way.
	Waiting
	// Refused was refused, and its back-fill window has closed.
	Refused
)

// Policy holds the settings that shape a session's decisions.
type Policy struct {
	// OnEKS has EKS Auth asked first.
	OnEKS bool
	// Hold is the longest that one request waits.
	Hold time.Duration
	// Window is how long a pod waits for its association before "not yet" becomes "no".
	Window time.Duration
	// Retention is the longest time between renewals. Zero turns caching off.
	Retention time.Duration
}

// Now is a moment on both of the node's clocks.
type Now struct {
	// Time is the clock of every deadline. It never steps, and goes on across a restart.
	time.Time
	// Wall is only compared with times that others wrote: a token's expiry, an association's change.
	Wall time.Time
}

// Session is not safe for concurrent use. Its times are on the steady clock, but for tokenExpires.
type Session struct {
	policy       *Policy
	account      association.Account
	tokenExpires time.Time
	view         view

	grant *grant
	// standing is the view's verdict on the grant, kept so that a cached request compares nothing.
	standing standing
	// recheckAt is when EKS credentials whose association is not in the mirror are fetched once more.
	recheckAt time.Time

	delivered delivery

	// firstAsked is zeroed once the pod has had credentials.
	firstAsked, lastAsked time.Time
	windowEnd             time.Time
	demand                demand
	// changedAt is when a change last gave cause for a call.
	changedAt time.Time

	call     call
	last     lastTry
	failures failures
	notes    Notes
}

// demand is why a try is wanted ahead of the session's own schedule.
type demand uint8

const (
	noDemand demand = iota
	// asked means that a request has found no credentials since the last try ended.
	asked
	// changed means that an association has changed since the last try began.
	changed
)

// A try is one call, or two where the first shows that a Declared association applies.
type phase uint8

const (
	idle phase = iota
	calling
	needsSTS
)

// call is the try in progress.
type call struct {
	phase   phase
	kind    scheduler.Kind
	beganAt time.Time
	// number counts the calls sent. Only the latest one's outcome counts.
	number int
}

// delivery is what the pod was last given.
type delivery struct {
	Credentials report.Credentials `json:"credentials"`
	At          time.Time          `json:"at"`
	// grant is set if it was all of that grant's life, so that sending it again changes only At.
	grant *grant
}

type lastTry struct {
	// count is the number of tries that have ended.
	count            int
	beganAt, endedAt time.Time
	report           report.Exchange
	// jitter is in [0, 1).
	jitter float64
}

// failures describes the tries since the last success. It is zero if there are none.
type failures struct {
	latest *fault.Error
	since  time.Time
	// count starts again when an association changes.
	count int
	// refused is set if any of them was not temporary.
	refused bool
	// backfill is set from the first refusal in the window until its end is noted.
	backfill bool
	// noted is the latest failure that has gone into Notes.
	noted *fault.Error
}

// New returns an Empty session. It starts from what a neighbour, a session of the
// same service account or nil, has seen of their associations.
func New(policy *Policy, account association.Account, neighbour *Session, now Now) Session {
	s := Session{policy: policy, account: account, firstAsked: now.Time, lastAsked: now.Time, windowEnd: now.Add(policy.Window)}
	if neighbour != nil {
		s.view = neighbour.view
	}
	return s
}

// State follows from the session's facts and the time, so it cannot disagree with them.
func (s *Session) State(now time.Time) State {
	switch valid := s.grant.valid(now); {
	case valid && s.standing == stale:
		return Stale
	case valid:
		return Ready
	case s.failures.latest == nil:
		return Empty
	case s.failures.latest.Temporary():
		return Failing
	case now.Before(s.windowCloses()):
		return Waiting
	}
	return Refused
}

// windowCloses returns when "not yet" becomes "no" for a pod that has been refused.
func (s *Session) windowCloses() time.Time {
	v := &s.view
	switch {
	case s.failures.latest.Cause == report.NoAssociation:
		// EKS has the association, so EKS Auth will.
		if v.Set.Sources().EKS && v.settlesAt().After(s.windowEnd) {
			return v.settlesAt()
		}
	case v.Set.Any() && !v.NewUntil.After(s.failures.since):
		// IAM has had time to catch up with this association, so its denial stands.
		return time.Time{}
	}
	return s.windowEnd
}

// HasCredentials reports the states Ready and Stale.
func (s *Session) HasCredentials(now time.Time) bool { return s.grant.valid(now) }

// LastAsked returns when the latest request came.
func (s *Session) LastAsked() time.Time { return s.lastAsked }

func (s *Session) caches() bool { return s.policy.Retention > 0 }

// setGrant is the one place where credentials come and go.
func (s *Session) setGrant(g *grant) {
	s.notes.Save = s.notes.Save || s.caches() && g != s.grant
	s.grant, s.standing = g, s.view.judge(g)
}
