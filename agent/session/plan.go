package session

import (
	"math"
	"time"

	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/internal/association"
)

const (
	// refusedGap is the least time between the tries of a pod whose window has closed.
	refusedGap = 5 * time.Second
	// interest is how long after a pod's last request a temporary failure is still retried for it.
	interest = 30 * time.Second
)

// Plan is what a session wants until its next event.
type Plan struct {
	// Call is the kind of call that it wants now.
	Call scheduler.Kind
	// Until, unless zero, is when Advance is due with no event.
	Until time.Time
}

// Advance is the passing of time. It must also follow every other event.
func (s *Session) Advance(now Now) (Plan, Notes) {
	s.noteFailure(now.Time, false)
	var plan Plan
	until := func(t time.Time) {
		if t.After(now.Time) && (plan.Until.IsZero() || t.Before(plan.Until)) {
			plan.Until = t
		}
	}
	if s.grant != nil {
		until(s.grant.overdueAt())
		until(s.grant.Deadline.Add(-margin))
	}
	if f := &s.failures; f.latest != nil {
		until(f.since.Add(s.policy.Hold))
		until(s.interestEnds())
		until(s.windowCloses())
	}
	if kind, at := s.nextCall(now.Time); kind != scheduler.None && now.Wall.Before(s.tokenExpires) {
		if until(at); !at.After(now.Time) {
			plan.Call = kind
		}
	}
	// No pace is worth letting credentials run out.
	if plan.Call == scheduler.Renewal && (s.grant == nil || !now.Before(s.grant.overdueAt())) {
		plan.Call = scheduler.Retry
	}
	return plan, s.takeNotes()
}

func (s *Session) interestEnds() time.Time { return s.lastAsked.Add(max(interest, s.policy.Hold)) }

// nextCall is the only place that decides when AWS is called.
func (s *Session) nextCall(now time.Time) (scheduler.Kind, time.Time) {
	state := s.State(now)
	switch {
	case s.call.phase == calling, s.grant != nil && !s.caches():
		return scheduler.None, now
	case s.call.phase == needsSTS:
		return s.call.kind, now
	case s.demand == changed && (s.call.number > 0 || s.grant != nil):
		return scheduler.Change, now
	}

	retry := scheduler.Retry
	if s.failures.refused && !s.view.Set.Any() {
		retry = scheduler.Backfill
	}
	switch {
	case state == Ready:
		return scheduler.Renewal, s.renewalDue()
	case state == Stale:
		return scheduler.Retry, s.confirmationDue()
	case state == Empty && s.demand != noDemand:
		return scheduler.First, now
	case state == Failing && now.Before(s.interestEnds()):
		return retry, s.backoff(100*time.Millisecond, 5*time.Second)
	case state == Waiting:
		return retry, s.backoff(100*time.Millisecond, time.Second)
	case state == Refused && s.demand != noDemand:
		return scheduler.Refused, s.last.endedAt.Add(refusedGap)
	}
	return scheduler.None, now
}

// backoff grows by half with each failure. The jitter takes off up to a quarter.
func (s *Session) backoff(first, longest time.Duration) time.Time {
	delay := min(float64(first)*math.Pow(1.5, float64(s.failures.count-1)), float64(longest))
	return s.last.endedAt.Add(time.Duration(delay * (1 - s.last.jitter/4)))
}

func (s *Session) renewalDue() time.Time {
	g, v, ended := s.grant, &s.view, s.last.endedAt
	switch {
	case s.failures.latest != nil:
		return s.backoff(time.Second, min(time.Minute, max(g.Deadline.Sub(ended)/8, time.Second)))
	case s.standing == disputed && !v.mirrorUnknown:
		// Ask ever more rarely, in case it is EKS Auth that lags after all.
		return earlier(g.RenewAt, ended.Add(min(ended.Sub(v.EKSChangedAt)/2, g.Credentials.Lifetime)))
	case g.Credentials.Origin == association.EKS && !v.Set.Sources().EKS && g.IssuedAt.Before(s.recheckAt):
		// The association may have been changed or deleted a moment before it was used.
		return earlier(g.RenewAt, s.recheckAt)
	case v.Set.Mirrored.Modified && g.IssuedAt.Before(v.settlesAt()):
		// The mirror may have shown two updates as one, and the new role proves only the first.
		return earlier(g.RenewAt, v.settlesAt())
	}
	return g.RenewAt
}

func (s *Session) confirmationDue() time.Time {
	g, v, ended := s.grant, &s.view, s.last.endedAt
	switch {
	case s.failures.latest != nil:
		return s.renewalDue()
	case v.declaredDiffers(g.Credentials):
		return ended
	case !v.matchesMirror(g.Credentials) && !v.mirrorUnknown:
		return ended.Add(time.Second + scale(time.Second, s.last.jitter))
	}
	// No earlier answer could tell the old from the new. Or the mirror went with its CRD, and no association did.
	return earlier(g.RenewAt, v.settlesAt())
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
