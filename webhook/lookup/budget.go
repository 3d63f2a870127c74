package lookup

import (
	"maps"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/kube"
)

const (
	// burstSeconds of the rate can be spent at once.
	burstSeconds = 10
	// namespaceShare of the whole budget is the most that one namespace gets.
	namespaceShare = 0.25
	// reserveShare of a bucket is closed to those who have been drawing on it:
	// to a namespace's last fruitless account, and overall to busy namespaces.
	reserveShare = 0.25
)

// budget charges only for calls that find nothing. The others are as rare as
// new objects, and are the ones that close the race.
type budget struct {
	all        bucket
	namespaces map[string]*bucket
	sweepAt    time.Time
}

type bucket struct {
	tokens   *rate.Limiter
	inFlight int
	// lastMiss is the name that a namespace was last charged for.
	lastMiss string
}

// verdict is ordered from best to worst.
type verdict int

const (
	granted verdict = iota
	// busy means that the budget hangs on how the calls in flight end.
	busy
	spent
)

func newBudget(perSecond float64) *budget {
	return &budget{all: newBucket(perSecond), namespaces: map[string]*bucket{}}
}

func newBucket(perSecond float64) bucket {
	const leastBurst = 2
	return bucket{tokens: rate.NewLimiter(rate.Limit(perSecond), max(leastBurst, int(perSecond*burstSeconds)))}
}

// left returns the share of the bucket that is neither spent nor promised.
func (b *bucket) left(now time.Time) float64 {
	return (b.tokens.TokensAt(now) - float64(b.inFlight)) / float64(b.tokens.Burst())
}

func (b *bucket) judge(now time.Time, keepReserve bool) verdict {
	need := 1.0
	if keepReserve {
		need += reserveShare * float64(b.tokens.Burst())
	}
	switch tokens := b.tokens.TokensAt(now); {
	case tokens < need:
		return spent
	case tokens-float64(b.inFlight) < need:
		return busy
	}
	return granted
}

// take must be followed by settle when it grants the call.
func (b *budget) take(key kube.Key, now time.Time) verdict {
	b.sweep(now)
	own := b.namespaces[key.Namespace]
	if own == nil {
		own = new(newBucket(float64(b.all.tokens.Limit()) * namespaceShare))
	}
	overall := b.all.judge(now, own.left(now) < 1-reserveShare)
	if overall == spent {
		// Otherwise its bucket would refill while it is turned away, and it would pass for a quiet namespace.
		own.tokens.AllowN(now, 1)
	}
	v := max(own.judge(now, own.lastMiss == key.Name), overall)
	if v == granted {
		b.namespaces[key.Namespace] = own
		own.inFlight++
		b.all.inFlight++
	}
	return v
}

func (b *budget) settle(key kube.Key, found bool, now time.Time) {
	own := b.namespaces[key.Namespace]
	own.inFlight--
	b.all.inFlight--
	if !found {
		own.lastMiss = key.Name
		own.tokens.ReserveN(now, 1)
		b.all.tokens.ReserveN(now, 1)
	}
}

// sweep forgets full buckets, so the map holds only recently active namespaces.
func (b *budget) sweep(now time.Time) {
	if now.Before(b.sweepAt) {
		return
	}
	b.sweepAt = now.Add(burstSeconds * time.Second)
	maps.DeleteFunc(b.namespaces, func(_ string, own *bucket) bool { return own.left(now) >= 1 })
}
