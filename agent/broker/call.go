package broker

import (
	"context"
	"math/rand/v2"
	"time"

	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
)

const readTimeout = 2 * time.Second

// sendCalls starts every call that the scheduler lets go, and sets the timer for the next.
func (b *Broker) sendCalls(now session.Now) {
	for {
		ticket, wait := b.scheduler.Next(now.Time)
		if wait > 0 {
			b.nextTurn.Reset(wait)
			return
		}
		e := ticket.Caller
		if e.source != nil && e.source.exhausted(now.Time) {
			ticket.Done()
			b.remove(e, e.source.refusal())
			continue
		}
		call, t := e.session.Sent(ticket.Kind, now.Time), e.token()
		b.advance(e, now)
		b.calls.Go(func() { b.call(ticket, call, t) })
	}
}

func (b *Broker) call(ticket scheduler.Ticket[*entry], call session.Call, t *token.Token) {
	outcome := b.exchange(call, t)
	if call.To != session.STS && outcome.Credentials == nil {
		// What comes next depends on the associations.
		b.fill(t.Pod)
		if set := b.config.Associations.Get(t.Pod); set.Declared.Exists() && outcome.Failure != nil && outcome.Failure.Temporary() {
			ctx, cancel := context.WithTimeout(b.lifetime, readTimeout)
			outcome.MirrorCurrent = b.config.Associations.MirrorCurrent(ctx)
			cancel()
		}
	}
	b.update(func(now session.Now) {
		ticket.Done()
		e := ticket.Caller
		if !b.has(e) || !e.session.Expects(call) {
			return
		}
		if e.source != nil {
			if e = b.checkedByAWS(e, outcome, now); e == nil {
				return
			}
		}
		e.session.AssociationsRead(b.config.Associations.Get(t.Pod), now)
		e.session.Answered(call, outcome, now)
		b.advance(e, now)
	})
	// The pod has its answer. In a large cluster the mirror has yet to be compared with it.
	if outcome.Credentials != nil {
		b.fill(t.Pod)
	}
}

func (b *Broker) exchange(call session.Call, t *token.Token) session.Outcome {
	ctx, cancel := context.WithTimeout(b.lifetime, call.Timeout)
	defer cancel()
	outcome := session.Outcome{Jitter: rand.Float64()} //nolint:gosec // Jitter needs no secrecy.
	switch call.To {
	case session.EKSAuth:
		outcome.Credentials, outcome.Failure = b.config.Exchanger.EKS(ctx, t)
	case session.STS:
		outcome.Credentials, outcome.Failure = b.config.Exchanger.Declared(ctx, t, call.Spec)
	}
	return outcome
}

// fill has the watcher read what it lacks about a service account. What it finds comes through Changed.
func (b *Broker) fill(pod token.Pod) {
	if set := b.config.Associations.Get(pod); set.MirroredKnown && set.DeclaredKnown {
		return
	}
	ctx, cancel := context.WithTimeout(b.lifetime, readTimeout)
	defer cancel()
	// A failure leaves the associations unknown, and the watcher logs the cause.
	_ = b.config.Associations.Fill(ctx, pod.Account)
}
