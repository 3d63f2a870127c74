package session

import (
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// Asked is a request from the pod.
func (s *Session) Asked(now time.Time) Request {
	s.lastAsked = now
	if !s.caches() {
		s.setGrant(nil)
	}
	if !s.grant.valid(now) {
		s.demand = max(s.demand, asked)
	}
	return Request{arrived: now, triesBefore: s.last.count}
}

// Cached is Asked and Answer in one, for a request that changes no plan. It returns nil for any other.
func (s *Session) Cached(now time.Time) []byte {
	if !s.caches() || s.State(now) != Ready || s.delivered.grant != s.grant {
		return nil
	}
	s.lastAsked, s.delivered.At = now, now
	return s.grant.body
}

// TokenAdded gives the expiry of the token that goes to AWS from now on.
func (s *Session) TokenAdded(expires time.Time) {
	s.tokenExpires = expires
	s.notes.Save = s.notes.Save || s.grant != nil
}

// AssociationsRead is what the watcher says now, whether or not that has changed.
func (s *Session) AssociationsRead(set association.Set, now Now) {
	before, stateBefore := s.view, s.State(now.Time)
	change := s.view.update(set, now)
	if s.view == before {
		return
	}
	if s.grant != nil {
		s.notes.Save = true
		if s.standing = s.view.judge(s.grant); s.view.revokes(s.grant.Credentials) {
			s.setGrant(nil)
		}
	}
	switch {
	case change == arrived:
		s.windowEnd = now.Add(s.policy.Window)
	case change == removed && !s.view.Set.Any():
		// Nothing is on its way, so the pod gets its "no" without a wait.
		s.windowEnd = now.Time
	}
	state := s.State(now.Time)
	if state == Ready || change == unchanged && state == stateBefore {
		return
	}
	s.demand, s.changedAt, s.failures.count = changed, now.Time, 0
	// The running call of a refused pod would most likely bring one more refusal.
	if s.failures.refused && change == arrived {
		s.call.phase = idle
	}
}

// NeighbourRecovered says that another pod of the service account has got the credentials that it was waiting for.
func (s *Session) NeighbourRecovered(now time.Time) {
	state := s.State(now)
	waiting := state == Waiting || state == Failing && s.failures.refused ||
		state == Stale && !s.view.matchesMirror(s.grant.Credentials)
	if waiting && s.call.phase == idle {
		s.demand = changed
	}
}

// Rechecked is the question whether a pod that has no credentials would get some now. It is false if the pod has them.
func (s *Session) Rechecked(now time.Time) bool {
	if s.grant.valid(now) {
		return false
	}
	s.demand = changed
	return true
}

// Service is whom a call goes to.
type Service uint8

const (
	// EKSAuth is followed, if it fails, by a read of the associations.
	EKSAuth Service = iota
	// STS is for a Declared association.
	STS
	// APIServer is that read alone, outside EKS.
	APIServer
)

const (
	callTimeout = 10 * time.Second
	// shortTimeout is for EKS Auth when STS could serve the pod instead. Most SDKs give up within 7 s.
	shortTimeout = 2 * time.Second
)

// Call is a call to make.
type Call struct {
	To Service
	// Spec is the Declared association to ask STS for.
	Spec    association.Spec
	Timeout time.Duration

	number int
	sentAt time.Time
}

// Sent says that the wanted call has its turn, and returns it.
func (s *Session) Sent(kind scheduler.Kind, now time.Time) Call {
	c := Call{To: EKSAuth, Timeout: callTimeout, number: s.call.number + 1, sentAt: now}
	switch declared := &s.view.Set.Declared; {
	case declared.Exists() && (s.call.phase == needsSTS || !s.policy.OnEKS):
		c.To, c.Spec = STS, declared.Spec
	case !s.policy.OnEKS:
		c.To = APIServer
	case s.mayBypassEKS(now) && s.failures.latest == nil:
		c.Timeout = shortTimeout
	}
	if s.call.phase == idle {
		s.demand, s.call.beganAt = min(s.demand, asked), now
	}
	s.call.phase, s.call.kind, s.call.number = calling, kind, c.number
	return c
}

// mayBypassEKS reports that nothing known, of the mirror or of EKS Auth's own answers, outranks the Declared association.
func (s *Session) mayBypassEKS(now time.Time) bool {
	return s.view.declaredWins() && !s.view.mirrorUnknown &&
		(s.State(now) != Ready || s.grant.Credentials.Origin == association.Declared)
}

// Expects reports whether a call's outcome still counts.
func (s *Session) Expects(c Call) bool { return s.call.phase == calling && s.call.number == c.number }

// Outcome is how a call ended. A call to the API server has neither credentials nor a failure.
type Outcome struct {
	Credentials *exchange.Credentials
	Failure     *fault.Error
	// MirrorCurrent is set if the mirror is known to follow EKS, so that "none" in it can be trusted.
	MirrorCurrent bool
	// Jitter is a random number in [0, 1).
	Jitter float64
}

// Answered is the end of a call.
func (s *Session) Answered(c Call, o Outcome, now Now) {
	s.call.phase = idle
	noneInEKS := c.To == APIServer || c.To == EKSAuth && o.Failure != nil && o.Failure.Cause == report.NoAssociation
	switch {
	case o.Credentials != nil && s.view.revokes(o.Credentials):
		s.demand = changed
	case o.Credentials != nil:
		s.succeeded(o.Credentials, c.sentAt, o.Jitter, now)
	case noneInEKS && s.view.Set.Declared.Exists(),
		c.To == EKSAuth && o.Failure.Temporary() && o.MirrorCurrent && s.mayBypassEKS(now.Time):
		s.call.phase = needsSTS
	case c.To != APIServer:
		s.failed(o.Failure, o.Jitter, now)
	case s.view.Set.DeclaredKnown:
		s.failed(fault.New(report.NoAssociation, s.account, ""), o.Jitter, now)
	default:
		s.failed(fault.New(report.AssociationUnknown, s.account, ""), o.Jitter, now)
	}
}

func (s *Session) tryEnded(outcome report.Exchange, jitter float64, now Now) {
	outcome.Time = now.Wall
	s.last = lastTry{count: s.last.count + 1, beganAt: s.call.beganAt, endedAt: now.Time, report: outcome, jitter: jitter}
	if s.demand == asked {
		s.demand = noDemand
	}
}

func (s *Session) succeeded(credentials *exchange.Credentials, sentAt time.Time, jitter float64, now Now) {
	old, before, f := s.grant, s.State(now.Time), s.failures
	s.tryEnded(report.Exchange{Facts: credentials.Facts(s.account)}, jitter, now)
	s.failures = failures{}
	if f.backfill {
		s.notes.Backfill = BackfillServed
	}
	if !s.firstAsked.IsZero() {
		s.notes.FirstAfter = new(now.Sub(s.firstAsked))
		s.firstAsked, s.recheckAt = time.Time{}, now.Add(settleTime)
	}

	next := newGrant(credentials, sentAt, s.policy.Retention, jitter)
	// While EKS Auth still gives the role that was replaced, a new session must not extend that role's stay.
	if before == Stale && s.view.judge(next) == stale && !s.view.matchesMirror(credentials) &&
		old.Credentials.IsRole(credentials.Role) && old.Credentials.Spec == credentials.Spec && now.Before(old.RenewAt) {
		return
	}
	s.setGrant(next)
	s.notes.Issued, s.notes.Renewal = credentials, old.valid(now.Time)
	if s.standing != stale {
		// A change that came during the call is already in this answer.
		s.demand = noDemand
		s.notes.Recovered = f.latest != nil || before == Stale
	}
}

func (s *Session) failed(failure *fault.Error, jitter float64, now Now) {
	s.tryEnded(report.Exchange{Facts: failure.Facts}, jitter, now)
	f := &s.failures
	if f.latest == nil {
		f.since = now.Time
	}
	if state := s.State(now.Time); state == Ready || state == Stale {
		s.notes.RenewalFailed = failure
		// A request that AWS rejects after a change will never confirm what came before it.
		if failure.Denial() || state == Stale && failure.Cause == report.RequestRejected {
			s.setGrant(nil)
		} else {
			s.notes.OutageBegan = f.latest == nil
		}
	}
	f.latest, f.refused = failure, f.refused || !failure.Temporary()
	f.count++
	f.backfill = f.backfill || s.State(now.Time) == Waiting
}

// PodEnded is the last event. A program that gives up within one hold ends before its refusal would be noted.
func (s *Session) PodEnded(now time.Time) Notes {
	s.noteFailure(now, true)
	return s.takeNotes()
}
