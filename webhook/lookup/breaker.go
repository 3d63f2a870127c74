package lookup

import "time"

// A service that fails tripAfter times in a row gets one call per openFor, so
// that its outage does not add the whole deadline to every pod.
const (
	tripAfter = 5
	openFor   = 5 * time.Second
)

type breaker struct {
	failures int
	retryAt  time.Time
}

func (b *breaker) open(now time.Time) bool { return b.failures >= tripAfter && now.Before(b.retryAt) }

// begin keeps a tripped circuit open for everyone but the trial call.
func (b *breaker) begin(now time.Time) { b.retryAt = now.Add(openFor) }

// end reports whether this failure tripped the circuit.
func (b *breaker) end(failed bool, now time.Time) bool {
	if !failed {
		b.failures = 0
		return false
	}
	b.failures++
	b.retryAt = now.Add(openFor)
	return b.failures == tripAfter
}
