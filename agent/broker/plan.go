package broker

import (
	"math"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// lane is a share of the node's upstream budget. Pods in one lane never wait for those in another.
type lane int

const (
	// direct is for a pod's first try and for news from the watcher. It has no limit.
	direct lane = iota
	// renewal is for pods that have credentials.
	renewal
	// retry is for pods that have an association, or that AWS has not refused.
	retry
	// backfill is for refused pods in their window.
	backfill
	// refused is for refused pods after it.
	refused
	laneCount
)

func newLanes(renewalsPerSecond int) [laneCount]*rate.Limiter {
	return [laneCount]*rate.Limiter{
		direct:   rate.NewLimiter(rate.Inf, 0),
		renewal:  rate.NewLimiter(rate.Limit(renewalsPerSecond), 10*renewalsPerSecond),
		retry:    rate.NewLimiter(50, 50),
		backfill: rate.NewLimiter(10, 30),
		refused:  rate.NewLimiter(2, 10),
	}
}

const (
	// refusedGap is the least time between the tries of a pod whose window has closed.
	refusedGap = 5 * time.Second
	// interest is how long after a pod's last request the agent still retries a temporary failure for it.
	interest = 30 * time.Second
)

// backoff grows by half with each failure. The jitter takes off up to a quarter.
func (e *entry) backoff(first, longest time.Duration) time.Time {
	delay := min(float64(first)*math.Pow(1.5, float64(e.failures-1)), float64(longest))
	return e.endedAt.Add(time.Duration(delay * (1 - e.jitter/4)))
}

// windowCloses returns when "not yet" becomes "no" for a pod that has been refused.
func (e *entry) windowCloses() time.Time {
	a := e.account
	switch {
	case e.failure.Cause == report.NoAssociation:
		// EKS has the association, so EKS Auth will.
		if a.set.Mirrored.Origin == association.EKS && a.settlesAt().After(e.windowEnd) {
			return a.settlesAt()
		}
	case a.set.Any() && !a.newUntil.After(e.failingSince):
		// IAM has had time to catch up with this association, so its denial stands.
		return time.Time{}
	}
	return e.windowEnd
}

// waiting reports whether a pod whose last try failed may yet get credentials without asking again.
func (e *entry) waiting(now time.Time) bool {
	return e.failure.Temporary() || now.Before(e.windowCloses())
}

// plan returns when the entry's next try is due and in which lane. False means
// that none is until a request or the watcher brings news.
func (e *entry) plan(now time.Time, policy *Policy) (time.Time, lane, bool) {
	switch {
	case e.urgent:
		return now, direct, true
	case e.grant.valid(now) && policy.caches():
		return e.planRenewal(now)
	case e.failure == nil:
		if e.ended == 0 {
			return now, direct, e.asked
		}
		return now, retry, e.asked
	}

	next := retry
	// An unjudged token only claims its account, so the account's association earns it nothing.
	if e.source != nil || e.refused && !e.account.set.Any() {
		next = backfill
	}
	switch {
	case e.failure.Temporary():
		return e.backoff(100*time.Millisecond, 5*time.Second), next, now.Sub(e.lastAsked) < interest
	case e.waiting(now):
		return e.backoff(100*time.Millisecond, time.Second), next, true
	}
	return e.endedAt.Add(refusedGap), refused, e.asked
}

func (e *entry) planRenewal(now time.Time) (time.Time, lane, bool) {
	a, g := e.account, e.grant
	if e.failure != nil {
		return e.backoff(time.Second, min(time.Minute, max(g.Deadline.Sub(e.endedAt)/8, time.Second))), renewal, true
	}
	at, next := g.RenewAt, renewal
	sooner := func(t time.Time, l lane) {
		if t.Before(at) {
			at, next = t, l
		}
	}
	switch {
	case e.doubted && e.endedAt.Before(a.settlesAt()):
		sooner(e.endedAt.Add(time.Second+scale(time.Second, e.jitter)), retry)
	case e.doubted:
		// Probably the mirror is the one that lags. Ask ever more rarely in case it is not.
		sooner(e.endedAt.Add(min(e.endedAt.Sub(a.mirroredAt)/2, g.Credentials.Lifetime)), renewal)
	case g.Credentials.Origin != association.EKS:
	case a.set.Mirrored.Origin != association.EKS:
		// The association may have been changed or deleted a moment before it was used.
		if g.IssuedAt.Before(e.confirmAt) {
			sooner(e.confirmAt, renewal)
		}
	case a.set.Mirrored.Modified && g.IssuedAt.Before(a.settlesAt()):
		// An answer does not show a changed session policy or tag setting.
		sooner(a.settlesAt(), renewal)
	}
	return at, next, now.Before(g.Deadline)
}
