package broker

import (
	"context"
	"net/netip"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

const (
	// maxHeld is the most requests that one pod may have waiting.
	maxHeld = 256
	// glance is how long a request after the window waits for a running try. Most clients hang up after 1 s.
	glance = 750 * time.Millisecond
)

// request is one caller of Get.
type request struct {
	entry   *entry
	arrived time.Time
	// endedBefore is the number of the entry's tries that had ended on arrival.
	endedBefore int
}

// Get returns the body of the answer to a token, waiting for it if that may
// help. The body is shared and must not be changed. Both results are nil if ctx
// ends first. Source is asked for only when the token is not verified.
func (b *Broker) Get(ctx context.Context, t *token.Token, source func() netip.Addr) ([]byte, *fault.Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.config.Steady()
	var e *entry
	if known := b.tokens[t.Raw]; known != nil {
		e = b.entries[known.Pod]
	} else if t.Verified {
		e = b.podEntry(t, now)
	} else {
		var refusal *fault.Error
		if e, refusal = b.unjudgedEntry(t, source(), now); refusal != nil {
			return nil, refusal
		}
	}
	e.lastAsked = now
	if !b.config.caches() || !e.grant.valid(now) {
		// Without a cache every request needs a call, and the one that is running will do.
		e.asked, e.urgent = true, e.urgent || !b.config.caches() && e.failure == nil && !e.trying
		b.advance(e, now)
	} else if now.After(e.grant.RenewAt) {
		// Timers stand still while a node hibernates.
		b.advance(e, now)
	}

	r := request{entry: e, arrived: now, endedBefore: e.ended}
	for {
		body, refusal, until := r.answer(now, &b.config.Policy)
		if until.IsZero() {
			return body, refusal
		}
		if r.entry.waiters >= maxHeld {
			return nil, fault.New(report.TooManyRequests, "pod "+t.Pod.Name+" of service account "+t.Pod.Account.String()+
				" has too many requests waiting for credentials; try again")
		}
		if !b.wait(ctx, r.entry, until.Sub(now)) {
			return nil, nil
		}
		now = b.config.Steady()
	}
}

// wait releases mu until the entry changes or the time is up, and is false if ctx ends.
func (b *Broker) wait(ctx context.Context, e *entry, longest time.Duration) bool {
	wake, timer := e.wake, time.NewTimer(longest)
	defer timer.Stop()
	e.waiters++
	b.held++
	b.mu.Unlock()
	select {
	case <-wake:
	case <-timer.C:
	case <-ctx.Done():
	}
	b.mu.Lock()
	e.waiters--
	b.held--
	return ctx.Err() == nil
}

// answer returns the request's answer, or else a time until which to wait for one.
func (r *request) answer(now time.Time, policy *Policy) ([]byte, *fault.Error, time.Time) {
	var answered time.Time
	if r.entry.successor != nil {
		r.entry, r.endedBefore = r.entry.successor, 0
	}
	e := r.entry
	fresh := e.ended > r.endedBefore
	switch {
	case e.removed:
		return nil, e.reason, answered
	case !e.grant.valid(now) || !policy.caches() && !fresh:
	case e.doubted && now.Before(e.account.settlesAt()):
		return e.grant.shortBody(now), nil, answered
	default:
		return e.grant.body, nil, answered
	}

	until := r.arrived.Add(policy.Hold)
	if e.failure == nil {
		if now.Before(until) {
			return nil, nil, until
		}
		return nil, fault.New(report.UpstreamUnavailable, "AWS has not yet answered for service account "+e.pod.Account.String()+
			". The call goes on; try again, and if this lasts, check the node's route to AWS"), answered
	}
	if !e.waiting(now) {
		if until = r.arrived.Add(glance); e.trying && !fresh && now.Before(until) {
			return nil, nil, until
		}
		return nil, e.failure, answered
	}
	if closes := e.windowCloses(); !e.failure.Temporary() && closes.Before(until) {
		return nil, nil, closes
	}
	if now.Before(until) {
		return nil, nil, until
	}
	pending := *e.failure
	pending.Pending = true
	return nil, &pending, answered
}
