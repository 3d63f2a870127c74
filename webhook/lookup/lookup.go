// Package lookup asks a remote service about one object while a pod waits. It
// coalesces the questions, and limits what they can cost the service and the pod.
package lookup

import (
	"context"
	"errors"
	"sync"
	"time"

	"podcreds.io/podcreds/internal/kube"
)

// Outcome is how a look-up ended. It is also the metric's label.
type Outcome string

// Only Found and Absent are answers.
const (
	Found   Outcome = "found"
	Absent  Outcome = "absent"
	Limited Outcome = "limited"
	Broken  Outcome = "circuit_open"
	Timeout Outcome = "timeout"
	Failed  Outcome = "error"
)

// Outcomes lists every outcome.
func Outcomes() []Outcome { return []Outcome{Found, Absent, Limited, Broken, Timeout, Failed} }

// Answered reports whether the service said yes or no.
func (o Outcome) Answered() bool { return o == Found || o == Absent }

// Config describes one kind of look-up.
type Config[V any] struct {
	// Fetch asks the service. It must return when ctx ends.
	Fetch func(ctx context.Context, key kube.Key) (value V, found bool, err error)
	// Rate is how many look-ups a second may find nothing, over all namespaces.
	Rate float64
	// Count is called once for every Get.
	Count func(Outcome)
	// Tripped is called with the failure that opens the circuit.
	Tripped func(error)
}

// Lookup is safe for concurrent use. It starts no goroutines: one of the
// waiting callers makes each call.
type Lookup[V any] struct {
	config Config[V]

	mu sync.Mutex
	// started counts the calls so far. It and the fields below are guarded by mu.
	started uint64
	flights map[kube.Key]*flight[V]
	budget  *budget
	breaker breaker
}

// flight is one call. Its result may be read once done is closed.
type flight[V any] struct {
	number  uint64
	done    chan struct{}
	value   V
	outcome Outcome
}

// New returns a Lookup with a full budget.
func New[V any](config Config[V]) *Lookup[V] {
	return &Lookup[V]{config: config, flights: map[kube.Key]*flight[V]{}, budget: newBudget(config.Rate)}
}

// Get returns by the deadline. It says Absent only on the word of a call that
// began after Get did, since an earlier one may have just missed the object.
func (l *Lookup[V]) Get(ctx context.Context, key kube.Key, deadline time.Time) (V, Outcome) {
	// Others may be waiting for this caller's call, so it outlives the caller's client.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	value, outcome := l.get(ctx, key)
	l.config.Count(outcome)
	return value, outcome
}

// busyPause is how often a caller checks whether calls in flight have left it some budget.
const busyPause = 5 * time.Millisecond

func (l *Lookup[V]) get(ctx context.Context, key kube.Key) (V, Outcome) {
	var none V
	l.mu.Lock()
	arrived := l.started
	l.mu.Unlock()
	for ctx.Err() == nil {
		f, mine, refusal := l.join(key)
		switch {
		case refusal != "":
			return none, refusal
		case mine:
			l.fly(ctx, key, f)
			return f.value, f.outcome
		case f == nil:
			time.Sleep(busyPause)
			continue
		}
		select {
		case <-f.done:
			// A timeout was the other caller's deadline, not this one's.
			if f.outcome == Found || f.number > arrived && f.outcome != Timeout {
				return f.value, f.outcome
			}
		case <-ctx.Done():
		}
	}
	return none, Timeout
}

// join returns the key's flight, which is new and the caller's to fly if mine
// is set. With neither a flight nor a refusal, the caller should try again soon.
func (l *Lookup[V]) join(key kube.Key) (f *flight[V], mine bool, refusal Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if f := l.flights[key]; f != nil {
		return f, false, ""
	}
	now := time.Now()
	if l.breaker.open(now) {
		return nil, false, Broken
	}
	switch l.budget.take(key, now) {
	case spent:
		return nil, false, Limited
	case busy:
		return nil, false, ""
	case granted:
	}
	l.breaker.begin(now)
	l.started++
	f = &flight[V]{number: l.started, done: make(chan struct{})}
	l.flights[key] = f
	return f, true, ""
}

func (l *Lookup[V]) fly(ctx context.Context, key kube.Key, f *flight[V]) {
	value, found, err := l.config.Fetch(ctx, key)
	switch {
	case err == nil && found:
		f.value, f.outcome = value, Found
	case err == nil:
		f.outcome = Absent
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		f.outcome = Timeout
	default:
		f.outcome = Failed
	}
	now := time.Now()
	l.mu.Lock()
	delete(l.flights, key)
	l.budget.settle(key, f.outcome == Found, now)
	tripped := l.breaker.end(err != nil, now)
	l.mu.Unlock()
	close(f.done)
	if tripped {
		l.config.Tripped(err)
	}
}
