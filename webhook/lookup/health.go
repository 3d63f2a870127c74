package lookup

import "time"

const (
	// outageAfter is how long calls must fail, with no success, before pods stop waiting.
	outageAfter = 3 * time.Second
	// In an outage, pods wait trialFor for one trial call in each trialEvery.
	trialEvery = time.Second
	trialFor   = 250 * time.Millisecond
	// After so long with no call, a failure says nothing about the present. An outage counts for longer,
	// or in a quiet cluster with no route to the source every pod would wait for its whole deadline.
	forgetFailure = 10 * time.Second
	forgetOutage  = 5 * time.Minute
)

// health decides whether a pod should wait at all. The zero value is healthy.
type health struct {
	// failingSince is when the first call of a run of failures was sent, and failedAt when the latest ended.
	failingSince, failedAt time.Time
	succeededAt            time.Time
	// outcome is what pods are told in an outage, and empty outside one.
	outcome Outcome
	// trialEnds is when pods stop waiting for the trial that began at trialAt.
	trialAt, trialEnds time.Time
	// logged is set from the start of an outage until a call succeeds.
	logged bool
}

func (h *health) forget(now time.Time) {
	if quiet := now.Sub(h.failedAt); quiet >= forgetOutage || quiet >= forgetFailure && h.outcome == "" {
		*h = health{logged: h.logged, succeededAt: h.succeededAt}
	}
}

// worthWaiting starts a trial if one is due.
func (h *health) worthWaiting(now time.Time) bool {
	if h.forget(now); h.outcome != "" && now.Sub(h.trialAt) >= trialEvery {
		h.trialAt, h.trialEnds = now, now.Add(trialFor)
	}
	return !h.givenUp(now)
}

func (h *health) givenUp(now time.Time) bool { return h.outcome != "" && !now.Before(h.trialEnds) }

// fail reports whether an outage has just begun.
func (h *health) fail(failure Failure, sent, now time.Time) (began bool) {
	if sent.Before(h.succeededAt) && failure != Denial {
		return false
	}
	if h.forget(now); h.failingSince.IsZero() {
		h.failingSince = sent
	}
	h.failedAt = now
	switch {
	case failure == Denial:
		h.outcome = Denied
	case now.Sub(h.failingSince) >= outageAfter:
		h.outcome = Failed
	default:
		return false
	}
	h.trialAt, h.trialEnds = now, now
	began, h.logged = !h.logged, true
	return began
}

// succeed reports whether an outage has just ended.
func (h *health) succeed(now time.Time) (ended bool) {
	ended = h.logged
	*h = health{succeededAt: now}
	return ended
}
