package pods

import (
	"hash/maphash"

	"podcreds.io/podcreds/agent/token"
)

// goneGeneration is the least number of gone pods that are remembered. An older
// one is read again, so the limit matters only while the API server is away.
const goneGeneration = 4096

// goneSet remembers the latest gone pods by a seeded 64-bit hash, in two
// generations, so that its size does not grow with the node's history.
type goneSet struct {
	seed              maphash.Seed
	current, previous map[uint64]bool
}

func (g *goneSet) add(pod token.Pod) {
	if g.current == nil {
		g.seed = maphash.MakeSeed()
	}
	if g.current == nil || len(g.current) >= goneGeneration {
		g.previous, g.current = g.current, map[uint64]bool{}
	}
	g.current[maphash.Comparable(g.seed, pod)] = true
}

func (g *goneSet) has(pod token.Pod) bool {
	if g.current == nil {
		return false
	}
	hash := maphash.Comparable(g.seed, pod)
	return g.current[hash] || g.previous[hash]
}
