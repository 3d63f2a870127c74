package lookup

import (
	"context"
	"slices"
	"sync"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
)

// leastCallTimeout lets a slow call succeed, which ends an outage, even when pods wait only briefly.
const leastCallTimeout = 3 * time.Second

// Queue makes all calls to one source, evenly spaced. It is safe for concurrent use.
type Queue struct {
	config Config
	wake   chan struct{}

	// mu guards the rest.
	mu sync.Mutex
	planner
	health health
	// background holds the callers of Do that wait for their turn, oldest first.
	background []*turn
}

// Ticket is one pod's place in the queue.
type Ticket struct {
	Question
	queue *Queue
	// number counts arrivals. turn starts as the same, and moves back when the namespace is served.
	number, turn uint64
	// outcome may be read once done is closed.
	outcome Outcome
	done    chan struct{}
}

type turn struct {
	since   time.Time
	granted chan struct{}
}

// New returns a queue that makes no call until Run is called.
func New(config Config) *Queue {
	return &Queue{config: config, wake: make(chan struct{}, 1), planner: planner{pace: newPace(config.Rate), sizes: sizes{known: config.Known}}}
}

// Ask queues a question. Only a call that is sent after it can answer it, since
// an earlier one may have just missed the association.
func (q *Queue) Ask(question Question) *Ticket {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.arrivals++
	t := &Ticket{Question: question, queue: q, number: q.arrivals, turn: q.arrivals, done: make(chan struct{})}
	if !q.health.worthWaiting(time.Now()) {
		t.end(q.health.outcome)
		return t
	}
	q.waiting = append(q.waiting, t)
	pause.Wake(q.wake)
	return t
}

func (t *Ticket) end(outcome Outcome) {
	t.outcome = outcome
	close(t.done)
}

// Wait returns by the question's deadline.
func (t *Ticket) Wait(ctx context.Context) Outcome {
	if pause.For(ctx, time.Until(t.Deadline), t.done); t.Withdraw() {
		return Timeout
	}
	return t.outcome
}

// Withdraw takes the question out of the queue, and reports whether it was still open.
func (t *Ticket) Withdraw() bool {
	t.queue.mu.Lock()
	defer t.queue.mu.Unlock()
	i := slices.Index(t.queue.waiting, t)
	if i >= 0 {
		t.queue.waiting = slices.Delete(t.queue.waiting, i, i+1)
	}
	return i >= 0
}

// Do makes one call that no pod waits for. Its failure says nothing about look-ups,
// unless it was throttled, but its success ends an outage.
func (q *Queue) Do(ctx context.Context, call func() error) error {
	mine := &turn{since: time.Now(), granted: make(chan struct{})}
	q.mu.Lock()
	q.background = append(q.background, mine)
	q.mu.Unlock()
	pause.Wake(q.wake)
	var err error
	select {
	case <-mine.granted:
		err = call()
	case <-ctx.Done():
		err = ctx.Err()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.background = slices.DeleteFunc(q.background, func(other *turn) bool { return other == mine })
	if err == nil {
		q.succeeded()
	} else if q.config.Source.Classify(err) == Throttling {
		q.pace.throttled(time.Now())
	}
	return err
}

// Run makes the calls until ctx ends.
func (q *Queue) Run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for {
		r, again := q.step(time.Now())
		if r != nil {
			calls.Go(func() { q.call(ctx, r) })
		}
		if !pause.For(ctx, again, q.wake) {
			return
		}
	}
}

// step uses the next slot, if it has come. It returns the read to make a call for, if any, and when to look again.
func (q *Queue) step(now time.Time) (_ *read, again time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.health.givenUp(now) {
		q.answer(func(*Ticket) Outcome { return q.health.outcome })
	}
	if len(q.waiting)+len(q.background) == 0 {
		return nil, pause.Forever
	}
	if early := q.pace.next.Sub(now); early > 0 {
		return nil, early
	}
	var r *read
	if len(q.background) == 0 || now.Sub(q.background[0].since) < backgroundSlots*q.pace.gap(now) {
		r = q.choose(now)
	}
	switch {
	case r != nil:
		q.pace.sent(now)
	case len(q.background) > 0:
		close(q.background[0].granted)
		q.background = q.background[1:]
		q.pace.sent(now)
	}
	return r, q.pace.gap(now)
}

func (q *Queue) call(ctx context.Context, r *read) {
	limited, cancel := context.WithTimeout(ctx, max(leastCallTimeout, q.config.Timeout))
	defer cancel()
	// A read with a call in flight belongs to that call.
	page, err := q.config.Source.List(limited, r.scope, r.token)
	progress := Progress{Page: page, Scope: r.scope, Began: r.began, Sent: r.sent}
	if ctx.Err() != nil {
		return
	}
	if q.config.OnCall != nil {
		q.config.OnCall()
	}
	q.mu.Lock()
	if err != nil {
		q.failed(r, err)
	} else {
		q.received(r, page)
	}
	q.mu.Unlock()
	pause.Wake(q.wake)
	if err == nil && q.config.OnPage != nil {
		q.config.OnPage(progress)
	}
}

func (q *Queue) received(r *read, page Page) {
	q.succeeded()
	listed := make(map[association.Account]bool, len(page.Entries))
	for _, entry := range page.Entries {
		listed[entry.Account] = true
	}
	q.answer(func(t *Ticket) Outcome {
		switch {
		case listed[t.Account] && t.number <= r.sentAfter:
			return Found
		case page.Next == "" && r.includes(t):
			return Absent
		}
		return ""
	})
	q.advance(r, page.Next, time.Now())
}

func (q *Queue) succeeded() {
	if q.health.succeed(time.Now()) {
		q.config.Log.Info("look-ups work again", "kind", q.config.Kind)
	}
}

func (q *Queue) failed(r *read, err error) {
	now, failure := time.Now(), q.config.Source.Classify(err)
	if failure == Throttling {
		q.pace.throttled(now)
	}
	if q.health.fail(failure, r.sent, now) {
		q.config.Log.Warn("look-ups keep failing, so pods no longer wait for them", "kind", q.config.Kind, "error", err)
	}
	q.retry(r)
}

// answer ends the wait of each ticket that is given an outcome.
func (q *Queue) answer(outcomeOf func(*Ticket) Outcome) {
	q.waiting = slices.DeleteFunc(q.waiting, func(t *Ticket) bool {
		outcome := outcomeOf(t)
		if outcome != "" {
			t.end(outcome)
		}
		return outcome != ""
	})
}
