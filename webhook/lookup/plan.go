package lookup

import (
	"cmp"
	"slices"
	"time"

	"podcreds.io/podcreds/webhook/names"
)

const (
	// stalledAfter is how long a call may be in flight before its pods get another.
	stalledAfter = time.Second
	// backgroundSlots is the longest that the mirror waits behind pods. Without a
	// share, repair would learn nothing in a cluster that is always busy.
	backgroundSlots = 10
)

// read is one question to the source, which may take several pages.
type read struct {
	scope names.Scope
	// expected is the estimate of its pages, and pages how many have come.
	expected, pages int
	token           string
	inFlight        bool
	// began and sent are the times of its first and latest call.
	began, sent time.Time
	// beganAfter and sentAfter are the numbers of the last tickets before those calls.
	beganAfter, sentAfter uint64
}

// includes reports whether the whole read will answer a ticket.
func (r *read) includes(t *Ticket) bool {
	return t.number <= r.beganAfter && r.scope.Contains(t.Account)
}

// left estimates the calls still to send. Past its estimate, a read is taken to be half done.
func (r *read) left() int {
	left := r.expected - r.pages
	if left <= 0 {
		left = r.pages
	}
	if r.inFlight {
		left--
	}
	return left
}

// planner chooses the calls. It does no I/O and reads no clock.
type planner struct {
	pace  pace
	sizes sizes
	// arrivals is the number of the latest ticket.
	arrivals uint64
	// waiting and reads are oldest first.
	waiting []*Ticket
	reads   []*read
}

// choose returns the read that gets the next call, or nil if every pod's answer is on its way.
func (p *planner) choose(now time.Time) *read {
	open, ready, backlog := p.survey(now)
	next := ready
	if len(open) > 0 {
		urgent := slices.DeleteFunc(slices.Clone(open), func(t *Ticket) bool { return !t.New })
		switch {
		case len(urgent) > 0 && backlog+p.cost(open, now) > p.callsBefore(urgent[0], now):
			if ready == nil || ready.left() > p.cost(urgent, now) {
				next = p.begin(urgent, now)
			}
		case ready == nil:
			next = p.begin(open, now)
		}
	}
	if next != nil {
		next.inFlight, next.sent, next.sentAfter = true, now, p.arrivals
	}
	return next
}

// survey drops the reads that can help nobody. It returns the tickets that no read will answer
// in time, the oldest read that can send its next call, and the calls that all reads still need.
func (p *planner) survey(now time.Time) (open []*Ticket, ready *read, backlog int) {
	open = slices.Clone(p.waiting)
	p.reads = slices.DeleteFunc(p.reads, func(r *read) bool {
		if r.inFlight && now.Sub(r.sent) >= stalledAfter {
			return false
		}
		before, needs := len(open), r.left()
		open = slices.DeleteFunc(open, func(t *Ticket) bool { return r.includes(t) && needs <= p.callsBefore(t, now) })
		if len(open) == before {
			return !r.inFlight
		}
		backlog += needs
		if ready == nil && !r.inFlight {
			ready = r
		}
		return false
	})
	return open, ready, backlog
}

// callsBefore returns how many calls in a row can still answer a ticket.
func (p *planner) callsBefore(t *Ticket, now time.Time) int {
	return max(0, int(t.Deadline.Sub(now)/p.pace.perCall(now)))
}

// accountsByNamespace counts the different accounts that the tickets ask about.
func accountsByNamespace(tickets []*Ticket) map[string]int {
	seen, counts := map[names.Scope]bool{}, map[string]int{}
	for _, t := range tickets {
		if !seen[names.Scope(t.Account)] {
			seen[names.Scope(t.Account)] = true
			counts[t.Account.Namespace]++
		}
	}
	return counts
}

// piecemeal returns the calls that it takes to ask about each namespace, or each of its accounts.
func (p *planner) piecemeal(counts map[string]int, now time.Time) (calls int) {
	for namespace, accounts := range counts {
		calls += min(accounts, p.sizes.pages(names.Scope{Namespace: namespace}, now))
	}
	return calls
}

// cost returns the fewest calls that answer all the tickets.
func (p *planner) cost(tickets []*Ticket, now time.Time) int {
	return min(p.piecemeal(accountsByNamespace(tickets), now), p.sizes.pages(names.Scope{}, now))
}

// begin starts the cheapest read that serves the tickets. If that is not the whole cluster, namespaces take turns.
func (p *planner) begin(tickets []*Ticket, now time.Time) *read {
	counts := accountsByNamespace(tickets)
	first := slices.MinFunc(tickets, func(a, b *Ticket) int { return cmp.Compare(a.turn, b.turn) })
	cluster, namespace := names.Scope{}, names.Scope{Namespace: first.Account.Namespace}
	// A listing is worth it only if it ends in time for at least half of the tickets.
	inTime := p.callsBefore(tickets[len(tickets)/2], now)
	scope := names.Scope(first.Account)
	switch accounts := counts[namespace.Namespace]; {
	case len(counts) == 1 && accounts == 1:
	case p.sizes.pages(cluster, now) <= min(inTime, p.piecemeal(counts, now)):
		scope = cluster
	case accounts > 1 && p.sizes.pages(namespace, now) <= min(inTime, accounts):
		scope = namespace
	}
	for _, t := range p.waiting {
		if namespace.Contains(t.Account) {
			t.turn = p.arrivals + 1
		}
	}
	r := &read{scope: scope, expected: p.sizes.pages(scope, now), began: now, beganAfter: p.arrivals}
	p.reads = append(p.reads, r)
	return r
}

// advance records a page of a read.
func (p *planner) advance(r *read, next string, now time.Time) {
	p.pace.answered(now.Sub(r.sent))
	r.inFlight, r.token = false, next
	r.pages++
	if next == "" {
		p.sizes.learn(r.scope, r.pages, now)
		p.drop(r)
	} else if r.pages >= r.expected {
		p.sizes.learn(r.scope, r.pages+r.left(), now)
	}
}

// retry keeps the pages that a read has. One with none starts again, for more tickets.
func (p *planner) retry(r *read) {
	if r.inFlight = false; r.pages == 0 {
		p.drop(r)
	}
}

func (p *planner) drop(r *read) {
	p.reads = slices.DeleteFunc(p.reads, func(other *read) bool { return other == r })
}
