package lookup

import (
	"math/rand/v2"
	"time"
)

// The rate falls by a share on each throttled call and climbs back steadily, so
// that replicas under one quota settle on equal parts of it.
const (
	keptWhenThrottled = 0.75
	slowEvery         = time.Second
	// Both of these are shares of the limit.
	lowestShare       = 0.4
	regainedPerSecond = 0.05
)

// pace spaces calls evenly.
type pace struct {
	limit float64
	// slowedTo is the rate after the latest throttled call, at slowedAt.
	slowedTo float64
	slowedAt time.Time
	// next is the earliest time for a call.
	next time.Time
	// latency is a moving average of successful calls.
	latency time.Duration
	jitter  *rand.Rand
}

func newPace(limit float64) pace {
	return pace{limit: limit, slowedTo: limit, jitter: rand.New(rand.NewPCG(uint64(time.Now().UnixNano()), 0))} //nolint:gosec // Replicas only need to differ.
}

func (p *pace) rate(now time.Time) float64 {
	return min(p.limit, p.slowedTo+p.limit*regainedPerSecond*now.Sub(p.slowedAt).Seconds())
}

func (p *pace) gap(now time.Time) time.Duration {
	return time.Duration(float64(time.Second) / p.rate(now))
}

// perCall is the time that each page of a read takes.
func (p *pace) perCall(now time.Time) time.Duration { return max(p.gap(now), p.latency) }

// sent adds up to a tenth at random. In step with a quota, one replica would take every call that it allows.
func (p *pace) sent(now time.Time) {
	gap := p.gap(now)
	p.next = now.Add(gap + time.Duration(p.jitter.Float64()*float64(gap)/10))
}

func (p *pace) answered(latency time.Duration) { p.latency += (latency - p.latency) / 8 }

// throttled slows down at most once in each slowEvery, or a replica that was unlucky would lose its whole part.
func (p *pace) throttled(now time.Time) {
	if now.Sub(p.slowedAt) < slowEvery {
		return
	}
	p.slowedTo, p.slowedAt = max(p.limit*lowestShare, p.rate(now)*keptWhenThrottled), now
}
