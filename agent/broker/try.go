package broker

import (
	"context"
	"math/rand/v2"
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

const (
	tryTimeout  = 10 * time.Second
	fillTimeout = 2 * time.Second
)

// advance brings an entry up to date: it starts a try that is due, or sets the
// timer for one. The caller holds mu.
func (b *Broker) advance(e *entry, now time.Time) {
	// News overtakes the running try of a refused pod, which would most likely bring one more refusal.
	if e.removed || e.trying && (!e.urgent || !e.refused) || b.lifetime.Err() != nil {
		return
	}
	b.record(e, now, false)
	at, next, wanted := e.plan(now, &b.config.Policy)
	if !wanted || !b.config.Wall().Before(e.token().Expires) {
		e.turnAt = time.Time{}
		e.timer.Stop()
		return
	}
	if next != direct && !now.Before(at) {
		if e.turnAt.IsZero() {
			delay := b.lanes[next].ReserveN(now, 1).DelayFrom(now)
			if e.grant.valid(now) {
				// No pace is worth letting credentials run out.
				delay = min(delay, e.grant.Deadline.Sub(now)/2)
			}
			e.turnAt = now.Add(delay)
		}
		at = e.turnAt
	}
	if now.Before(at) {
		e.timer.Reset(at.Sub(now))
		return
	}
	e.timer.Stop()
	e.trying, e.urgent, e.turnAt = true, false, time.Time{}
	e.started++
	number, t, declared := e.started, e.token(), e.grant != nil && e.grant.Credentials.Origin == association.Declared
	b.tries.Go(func() {
		credentials, failure := b.exchange(t, declared)
		// Once the pod has its answer, see whether the mirror agrees with it.
		if b.finish(e, number, now, credentials, failure) && failure == nil {
			b.fill(t.Pod.Account)
		}
	})
}

// finish takes in the outcome of a try, and is false if nobody wants it any more.
func (b *Broker) finish(e *entry, number int, began time.Time, credentials *exchange.Credentials, failure *fault.Error) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e.removed || number != e.started || b.lifetime.Err() != nil {
		return false
	}
	now := b.config.Steady()
	e.trying = false
	switch {
	case failure != nil:
		b.failed(e, failure, now)
	case e.account.forbids(credentials):
		// The Association changed while STS was answering.
		e.asked = true
	default:
		if e.source != nil {
			e = b.accept(e, now)
		}
		b.succeeded(e, credentials, began, now)
	}
	b.advance(e, now)
	e.wakeWaiters()
	return true
}

func (b *Broker) exchange(t *token.Token, wasDeclared bool) (*exchange.Credentials, *fault.Error) {
	ctx, cancel := context.WithTimeout(b.lifetime, tryTimeout)
	defer cancel()
	name := t.Pod.Account
	var none *fault.Error
	if b.config.OnEKS {
		credentials, failure := b.config.Exchanger.EKS(ctx, t)
		if failure == nil || failure.Cause != report.NoAssociation {
			return credentials, failure
		}
		none = failure
	}
	switch set := b.fill(name); {
	case set.Declared.Exists():
		return b.config.Exchanger.Declared(ctx, t, set.Declared.Spec)
	case !set.DeclaredKnown && (wasDeclared || none == nil):
		return nil, fault.New(report.AssociationUnknown, "the agent cannot read Association objects, so it does not know the role of service account "+
			name.String()+". Check that the podcreds CRDs are installed and that the agent can reach the API server")
	case none != nil:
		return nil, none
	}
	return nil, fault.New(report.NoAssociation, "service account "+name.String()+" has no association. Create an Association (podcreds.io/v1alpha1) named "+
		name.Name+" in namespace "+name.Namespace+" with spec.roleArn, and this pod gets credentials with no restart")
}

// fill has the watcher read what it lacks about an account, and takes that in.
func (b *Broker) fill(name association.Account) association.Set {
	ctx, cancel := context.WithTimeout(b.lifetime, fillTimeout)
	defer cancel()
	// A failure leaves the account unknown, and the watcher logs the cause.
	_ = b.config.Associations.Fill(ctx, name)
	b.Changed(name)
	return b.config.Associations.Get(name)
}

func (b *Broker) ended(e *entry, outcome report.Exchange, now time.Time) {
	outcome.Time = b.config.Wall()
	e.last, e.endedAt, e.asked, e.jitter = outcome, now, false, rand.Float64() //nolint:gosec // Jitter needs no secrecy.
	e.ended++
}

func (b *Broker) failed(e *entry, failure *fault.Error, now time.Time) {
	b.ended(e, report.Exchange{Cause: failure.Cause, Message: failure.Message, RequestID: failure.RequestID}, now)
	if e.source != nil && b.unjudgedFailed(e, failure, now) {
		return
	}
	if e.failure == nil {
		e.failingSince = now
	}
	if e.grant.valid(now) && b.config.caches() {
		b.config.Metrics.RenewalFailed(failure)
		if e.failure == nil && !failure.Denial() {
			b.config.Journal.RenewalFailed(e.pod, failure)
		}
	}
	if e.grant != nil && (failure.Denial() || !b.config.caches()) {
		e.grant, e.doubted = nil, false
		b.markDirty(e.pod)
	}
	e.failure, e.unrecorded = failure, true
	e.failures++
	if !failure.Temporary() {
		e.refused = true
		e.backfilling = e.backfilling || e.grant == nil && e.waiting(now)
	}
}

func (b *Broker) succeeded(e *entry, credentials *exchange.Credentials, began, now time.Time) {
	a, old, recovered := e.account, e.grant, e.failure != nil || e.doubted
	b.ended(e, report.Exchange{Cause: report.Served, RequestID: credentials.RequestID}, now)
	if e.backfilling {
		b.config.Metrics.Backfill(true)
	}
	if !e.firstAsked.IsZero() {
		b.config.Metrics.FirstCredentials(now.Sub(e.firstAsked))
	}
	e.failure, e.failures, e.refused, e.backfilling, e.firstAsked = nil, 0, false, false, time.Time{}

	// EKS Auth still gives the role that was replaced: its new session must not extend the old one's stay.
	repeats := e.doubted && old.valid(now) && now.Before(old.RenewAt) && old.Credentials.IsRole(credentials.Role)
	e.doubted = a.doubts(credentials)
	if !e.doubted || !repeats {
		e.grant = newGrant(credentials, began, b.config.Retention, e.jitter)
		b.markDirty(e.pod)
		b.config.Journal.Issued(e.pod, credentials, old.valid(now) && b.config.caches())
	}
	if e.confirmAt.IsZero() {
		e.confirmAt = now.Add(settleTime)
	}
	if e.doubted {
		return
	}
	// News that came during the try is already in this answer.
	e.urgent = false
	if !recovered {
		return
	}
	// What one pod of the account has just got, the others can have too.
	for other := range a.entries {
		if other.source == nil && !other.trying && (other.doubted || other.refused && other.waiting(now)) {
			other.urgent = true
			b.advance(other, now)
		}
	}
}

// record writes a failure to the journal once it has cost the pod something. A
// wait that ends within one hold is back-fill at work, and nothing to warn about.
func (b *Broker) record(e *entry, now time.Time, podEnded bool) {
	if e.failure == nil || e.grant.valid(now) {
		return
	}
	waiting := !podEnded && e.waiting(now)
	if e.backfilling && !waiting {
		e.backfilling = false
		b.config.Metrics.Backfill(false)
	}
	if !e.unrecorded || waiting && now.Sub(e.failingSince) < b.config.Hold {
		return
	}
	e.unrecorded = false
	// An unjudged token's pod gets an Event only where AWS read the token and objected to something else.
	if e.source == nil || e.failure.RequestID != "" && e.failure.Denial() {
		b.config.Journal.Refused(e.pod, e.account.set.InEffect().Role(), e.failure)
	}
}
