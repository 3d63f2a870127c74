package broker

import (
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// The limits on tokens that only AWS can check. An address pays only for those that
// AWS rejects, since hostNetwork pods share one and a whole node can start at once.
const (
	rejectionBurst = 10
	rejectionEvery = 5 * time.Second
	// These two bound memory.
	unverifiedPerSource = 512
	unverifiedOnNode    = 1024
	// unverifiedIdle is how long such a token's session, and so its closed window, outlasts its last request.
	unverifiedIdle = 10 * time.Minute
)

// source is an address that unverified tokens come from.
type source struct {
	address netip.Addr
	entries map[*entry]bool
	// rejections is charged after the fact, so it can run into debt.
	rejections *rate.Limiter
}

func (s *source) exhausted(now time.Time) bool { return s.rejections.TokensAt(now) < 1 }

func (s *source) refusal() *fault.Error {
	return fault.New(report.TooManyRequests, association.Account{}, "too many tokens from "+s.address.String()+" are signed with a key that the cluster does not publish")
}

func unverifiedKind(kind scheduler.Kind) scheduler.Kind {
	if kind == scheduler.First {
		return scheduler.Unverified
	}
	return kind
}

// unverifiedEntry returns the entry of a token whose claims count for nothing yet.
func (b *Broker) unverifiedEntry(t *token.Token, address netip.Addr, now session.Now) (*entry, *fault.Error) {
	if e := b.unverified[t.Raw]; e != nil {
		return e, nil
	}
	s := b.sources[address]
	if s == nil {
		s = &source{address: address, entries: map[*entry]bool{}, rejections: rate.NewLimiter(rate.Every(rejectionEvery), rejectionBurst)}
		b.sources[address] = s
	}
	if len(s.entries) >= unverifiedPerSource || s.exhausted(now.Time) {
		return nil, s.refusal()
	}
	if len(b.unverified) >= unverifiedOnNode {
		largest := s
		for _, other := range b.sources {
			if len(other.entries) > len(largest.entries) {
				largest = other
			}
		}
		for e := range largest.entries {
			b.remove(e, largest.refusal())
			break
		}
	}
	e := b.newEntry(t.Pod, b.newSession(t.Pod.Account, now), now)
	e.source, e.tokens = s, []*token.Token{t}
	e.session.TokenAdded(t.Expires)
	s.entries[e], b.unverified[t.Raw] = true, e
	return e, nil
}

// checkedByAWS returns the entry that takes the outcome of an unverified token's call: its pod's
// if AWS accepted the token, none if AWS rejected it, and else the same one.
func (b *Broker) checkedByAWS(e *entry, outcome session.Outcome, now session.Now) *entry {
	if failure := outcome.Failure; failure != nil && (failure.Cause == report.TokenRejected || failure.Cause == report.TokenExpired) {
		e.source.rejections.ReserveN(now.Time, 1)
		b.records <- func() { b.config.Journal.Rejected(token.Pod{}, e.source.address, failure) }
		b.remove(e, failure)
		return nil
	}
	if outcome.Credentials == nil {
		return e
	}
	own := b.entries[e.pod]
	if own == nil {
		own = b.addPod(e.pod, e.session, now)
	} else if len(own.tokens) == tokensPerPod && now.Sub(own.session.LastAsked()) < rejectionEvery {
		// A pod that cycles through more tokens than are remembered would have each checked anew, for nothing.
		e.source.rejections.ReserveN(now.Time, 1)
	}
	own.session.Asked(now.Time)
	verified := *e.token()
	verified.Verified = true
	b.addToken(own, &verified)
	for _, r := range e.held {
		r.entry = own
	}
	own.held, e.held = append(own.held, e.held...), nil
	b.remove(e, nil)
	return own
}
