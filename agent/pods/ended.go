package pods

import (
	"hash/maphash"
	"time"

	"podcreds.io/podcreds/agent/token"
)

// generation is the least number of ended pods that are remembered. An older
// one is read again, so the limit matters only while the API server is away.
const generation = 4096

// ended remembers the latest pods that have ended by a seeded 64-bit hash, in two
// generations, so that its size does not grow with the node's history.
type ended struct {
	seed  maphash.Seed
	began time.Time
	// These hold the end of each pod's grace, as the time since began.
	current, previous map[uint64]time.Duration
}

func newEnded() ended {
	return ended{seed: maphash.MakeSeed(), began: time.Now(), current: map[uint64]time.Duration{}}
}

func (e *ended) add(pod token.Pod, grace time.Duration) {
	if len(e.current) >= generation {
		e.previous, e.current = e.current, map[uint64]time.Duration{}
	}
	e.current[maphash.Comparable(e.seed, pod)] = time.Since(e.began) + grace
}

func (e *ended) find(pod token.Pod) (found, inGrace bool) {
	hash := maphash.Comparable(e.seed, pod)
	until, found := e.current[hash]
	if !found {
		until, found = e.previous[hash]
	}
	return found, time.Since(e.began) < until
}
