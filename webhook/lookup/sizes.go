package lookup

import (
	"maps"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/names"
)

const (
	recountEvery = 2 * time.Second
	// learntFor is how long the length of a real listing outranks a lower count.
	learntFor = time.Minute
)

// sizes estimates how many pages a question takes.
type sizes struct {
	known func(yield func(association.Account) bool)
	// counts has the known associations of each namespace, and under "" of the cluster.
	counts    map[string]int
	countedAt time.Time
	// learnt has the reads that took more than one page, for when known is behind.
	learnt map[names.Scope]length
}

type length struct {
	pages int
	at    time.Time
}

func (s *sizes) pages(scope names.Scope, now time.Time) int {
	if now.Sub(s.countedAt) >= recountEvery {
		s.recount(now)
	}
	pages := max(1, s.learnt[scope].pages)
	if scope.Name != "" {
		return pages
	}
	return max(pages, (s.counts[scope.Namespace]+PageSize-1)/PageSize)
}

func (s *sizes) recount(now time.Time) {
	maps.DeleteFunc(s.learnt, func(_ names.Scope, l length) bool { return now.Sub(l.at) >= learntFor })
	s.counts, s.countedAt = map[string]int{}, now
	if s.known == nil {
		return
	}
	for account := range s.known {
		s.counts[account.Namespace]++
		s.counts[""]++
	}
}

func (s *sizes) learn(scope names.Scope, pages int, now time.Time) {
	if pages == 1 {
		delete(s.learnt, scope)
		return
	}
	if s.learnt == nil {
		s.learnt = map[names.Scope]length{}
	}
	s.learnt[scope] = length{pages, now}
}
