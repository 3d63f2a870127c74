package broker

import (
	"net/netip"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

// The budget of one source address for tokens that only AWS can judge. A token
// that AWS accepts at once costs nothing, since hostNetwork pods share an address.
const (
	unjudgedAtOnce = 32
	unjudgedBurst  = 10
	unjudgedEvery  = 5 * time.Second
	// unjudgedOnNode bounds their memory, whatever the number of addresses.
	unjudgedOnNode = 1024
)

type source struct {
	address netip.Addr
	entries int
	// failures is charged after the fact, so it can run into debt.
	failures *rate.Limiter
}

// unjudgedEntry returns the entry of a token whose claims count for nothing yet.
func (b *Broker) unjudgedEntry(t *token.Token, address netip.Addr, now time.Time) (*entry, *fault.Error) {
	if e := b.unjudged[t.Raw]; e != nil {
		return e, nil
	}
	s := b.sources[address]
	if s == nil {
		s = &source{address: address, failures: rate.NewLimiter(rate.Every(unjudgedEvery), unjudgedBurst)}
		b.sources[address] = s
	}
	if s.entries >= unjudgedAtOnce || s.failures.TokensAt(now) < 1 || len(b.unjudged) >= unjudgedOnNode {
		return nil, fault.New(report.TooManyRequests, "too many tokens from "+address.String()+
			" are signed with a key that the cluster does not publish; try again in a few seconds")
	}
	e := b.newEntry(t, now)
	e.source, e.tokens = s, []*token.Token{t}
	s.entries++
	b.unjudged[t.Raw] = e
	return e, nil
}

// unjudgedFailed charges the source, and reports whether the entry has ended because AWS rejects its token.
func (b *Broker) unjudgedFailed(e *entry, failure *fault.Error, now time.Time) bool {
	if e.ended == 1 {
		e.source.failures.ReserveN(now, 1)
	}
	if failure.Cause != report.TokenRejected && failure.Cause != report.TokenExpired {
		return false
	}
	b.config.Journal.Rejected(token.Pod{}, e.source.address, failure)
	b.remove(e, failure)
	return true
}

// accept moves a token that AWS has accepted, and its waiters, to its pod's entry.
func (b *Broker) accept(e *entry, now time.Time) *entry {
	// A pod that cycles through more tokens than are remembered would have each judged anew, for nothing.
	if own := b.entries[e.pod]; own != nil && len(own.tokens) == tokensPerPod && now.Sub(own.endedAt) < unjudgedEvery {
		e.source.failures.ReserveN(now, 1)
	}
	verified := *e.token()
	verified.Verified = true
	next := b.podEntry(&verified, now)
	if !next.firstAsked.IsZero() && e.firstAsked.Before(next.firstAsked) {
		next.firstAsked = e.firstAsked
	}
	next.backfilling = next.backfilling || e.backfilling
	e.successor = next
	b.remove(e, nil)
	return next
}
