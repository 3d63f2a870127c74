package broker

import (
	"slices"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

const (
	// tokensPerPod covers a rotation in each of two volumes.
	tokensPerPod = 4
	// uncachedPods bounds the entries when caching is off. They then hold only budgets and waiters.
	uncachedPods = 2000
)

// entry is one pod, or one token that AWS has yet to judge. Its times are on the steady clock.
type entry struct {
	pod     token.Pod
	account *account
	// tokens is never empty. The last one expires last, and is the one sent to AWS.
	tokens []*token.Token
	// source is set on an unjudged entry, whose pod and account are only claims.
	source *source

	grant *grant
	// doubted is set while the grant disagrees with the mirror.
	doubted bool
	// confirmAt is when EKS credentials that no mirror vouches for are checked once more.
	confirmAt time.Time

	// failure is the last try's, or nil if it succeeded.
	failure *fault.Error
	// refused is set from a refusal to the next success, through any temporary failure between.
	refused bool
	// failures counts the tries that have failed since the last success or news.
	failures     int
	failingSince time.Time
	// unrecorded is set while failure has not gone to the journal.
	unrecorded  bool
	backfilling bool
	// ended counts the tries that have ended, and last describes the latest.
	ended   int
	endedAt time.Time
	last    report.Exchange
	// jitter, in [0, 1), is drawn anew after each try.
	jitter float64

	// firstAsked is zeroed once the pod has had credentials.
	firstAsked, lastAsked time.Time
	// asked is set when a request has come since the last try ended.
	asked     bool
	windowEnd time.Time
	waiters   int
	// wake is closed, and replaced, whenever waiters should look again.
	wake chan struct{}

	// urgent asks for a try now, outside any budget.
	urgent bool
	trying bool
	// started counts the tries that have begun. Only the latest one's outcome counts.
	started int
	// turnAt is the place that the next try holds in its lane, or zero.
	turnAt time.Time
	timer  *time.Timer

	// removed is set when the entry has left the broker, and reason then says why.
	// An unjudged entry that AWS accepted has a successor instead.
	removed   bool
	reason    *fault.Error
	successor *entry
}

func (e *entry) token() *token.Token { return e.tokens[len(e.tokens)-1] }

func (e *entry) wakeWaiters() {
	if e.waiters > 0 {
		close(e.wake)
		e.wake = make(chan struct{})
	}
}

func (b *Broker) newEntry(t *token.Token, now time.Time) *entry {
	e := &entry{
		pod: t.Pod, account: b.account(t.Pod.Account, now), wake: make(chan struct{}),
		firstAsked: now, lastAsked: now, windowEnd: now.Add(b.config.Window),
	}
	e.account.entries[e] = true
	e.timer = time.AfterFunc(time.Hour, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.advance(e, b.config.Steady())
	})
	e.timer.Stop()
	return e
}

// podEntry returns the entry of a verified token's pod, with the token in it.
func (b *Broker) podEntry(t *token.Token, now time.Time) *entry {
	e := b.entries[t.Pod]
	if e == nil {
		b.makeRoom()
		e = b.newEntry(t, now)
		b.entries[t.Pod] = e
	}
	if !slices.Contains(e.tokens, t) && b.tokens[t.Raw] == nil {
		b.tokens[t.Raw] = t
		e.tokens = append(e.tokens, t)
		slices.SortStableFunc(e.tokens, func(x, y *token.Token) int { return x.Expires.Compare(y.Expires) })
		if len(e.tokens) > tokensPerPod {
			delete(b.tokens, e.tokens[0].Raw)
			e.tokens = slices.Delete(e.tokens, 0, 1)
		}
		b.markDirty(e.pod)
		// A renewal may have been waiting for a live token.
		if e.grant != nil {
			b.advance(e, now)
		}
	}
	return e
}

// makeRoom evicts the pod that has gone longest without asking, if the cache is full.
func (b *Broker) makeRoom() {
	limit := b.config.MaxPods
	if !b.config.caches() {
		limit = uncachedPods
	}
	if len(b.entries) < limit {
		return
	}
	var oldest *entry
	for _, e := range b.entries {
		if oldest == nil || e.lastAsked.Before(oldest.lastAsked) {
			oldest = e
		}
	}
	b.remove(oldest, fault.New(report.TooManyRequests, "more pods ask for credentials on this node than --max-cache-size allows; try again"))
}

func (b *Broker) remove(e *entry, reason *fault.Error) {
	e.removed, e.reason, e.grant = true, reason, nil
	e.timer.Stop()
	e.wakeWaiters()
	if e.source != nil {
		delete(b.unjudged, e.token().Raw)
		e.source.entries--
	} else {
		delete(b.entries, e.pod)
		for _, t := range e.tokens {
			delete(b.tokens, t.Raw)
		}
		b.markDirty(e.pod)
	}
	delete(e.account.entries, e)
	if len(e.account.entries) == 0 {
		delete(b.accounts, e.pod.Account)
		b.config.Associations.Untrack(e.pod.Account)
	}
}
