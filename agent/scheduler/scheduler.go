// Package scheduler decides whose call to AWS goes next: kinds by priority, owners in
// turn within a kind, and one ceiling for the node. A call is charged when it is
// sent, so a wish that is withdrawn costs nothing.
//
// It knows nothing of credentials, takes no lock and reads no clock.
package scheduler

import (
	"container/list"
	"maps"
	"math"
	"time"

	"golang.org/x/time/rate"
)

// patience is how many calls may pass a kind that is ready before it gets one, whatever its priority.
const patience = 8

// Scheduler queues callers of type C, which belong to owners of type O.
type Scheduler[C, O comparable] struct {
	ceiling *rate.Limiter
	queues  [kinds]queue[O]
	wishes  map[C]wish
}

// queue holds the wishes of one kind.
type queue[O comparable] struct {
	limit  Limit
	bucket *rate.Limiter
	lines  map[O]*line
	// turns holds the lines that have wishes, the next to be served first.
	turns  list.List
	passed int
}

// line holds one owner's wishes of one kind, oldest first.
type line struct {
	callers  list.List
	turn     *list.Element
	bucket   *rate.Limiter
	inFlight int
}

type wish struct {
	kind  Kind
	line  *line
	place *list.Element
}

// Ticket lets one call be sent.
type Ticket[C comparable] struct {
	Caller C
	Kind   Kind
	line   *line
}

// Done reports that the call has ended.
func (t Ticket[C]) Done() { t.line.inFlight-- }

// New returns a scheduler with full buckets.
func New[C, O comparable](limits Limits) *Scheduler[C, O] {
	s := &Scheduler[C, O]{ceiling: limits.Ceiling.limiter(), wishes: map[C]wish{}}
	for kind, limit := range limits.Kinds {
		q := &s.queues[kind]
		q.limit, q.bucket, q.lines = limit, limit.Node.limiter(), map[O]*line{}
	}
	return s
}

// Wish replaces a caller's wish. None withdraws it, and the same kind again keeps its place.
func (s *Scheduler[C, O]) Wish(caller C, owner O, kind Kind) {
	if s.wishes[caller].kind == kind {
		return
	}
	s.withdraw(caller)
	if kind == None {
		return
	}
	q := &s.queues[kind]
	l := q.lines[owner]
	if l == nil {
		l = &line{bucket: q.limit.Owner.limiter()}
		q.lines[owner] = l
	}
	if l.callers.Len() == 0 {
		l.turn = q.turns.PushBack(l)
	}
	s.wishes[caller] = wish{kind: kind, line: l, place: l.callers.PushBack(caller)}
}

func (s *Scheduler[C, O]) withdraw(caller C) {
	w, ok := s.wishes[caller]
	if !ok {
		return
	}
	delete(s.wishes, caller)
	if w.line.callers.Remove(w.place); w.line.callers.Len() == 0 {
		s.queues[w.kind].turns.Remove(w.line.turn)
	}
}

// Never is Next's wait when only a new wish or Done can let a call go.
const Never = time.Duration(math.MaxInt64)

// Next charges for the call that goes now, and returns its ticket and no wait. If
// none may go, it returns how long to wait.
func (s *Scheduler[C, O]) Next(now time.Time) (Ticket[C], time.Duration) {
	if len(s.wishes) == 0 {
		return Ticket[C]{}, Never
	}
	if wait := delay(s.ceiling, now); wait > 0 {
		return Ticket[C]{}, wait
	}
	var ready [kinds]*line
	chosen, soonest := None, Never
	for kind := First; kind < kinds; kind++ {
		var wait time.Duration
		ready[kind], wait = s.queues[kind].next(now)
		soonest = min(soonest, wait)
		if wait == 0 && (chosen == None || s.queues[kind].passed >= max(patience, s.queues[chosen].passed+1)) {
			chosen = kind
		}
	}
	if chosen == None {
		return Ticket[C]{}, soonest
	}
	for kind, l := range ready {
		if l != nil {
			s.queues[kind].passed++
		}
	}

	q, l := &s.queues[chosen], ready[chosen]
	q.passed = 0
	q.turns.MoveToBack(l.turn)
	for _, bucket := range [...]*rate.Limiter{s.ceiling, q.bucket, l.bucket} {
		if bucket != nil {
			bucket.ReserveN(now, 1)
		}
	}
	l.inFlight++
	caller, _ := l.callers.Front().Value.(C)
	s.withdraw(caller)
	return Ticket[C]{Caller: caller, Kind: chosen, line: l}, 0
}

// next returns the first line in turn that the kind's limits let through, or else how long until there is one.
func (q *queue[O]) next(now time.Time) (*line, time.Duration) {
	soonest := Never
	if q.turns.Len() == 0 {
		return nil, soonest
	}
	if wait := delay(q.bucket, now); wait > 0 {
		return nil, wait
	}
	for turn := q.turns.Front(); turn != nil; turn = turn.Next() {
		l, _ := turn.Value.(*line)
		if q.limit.OwnerAtOnce > 0 && l.inFlight >= q.limit.OwnerAtOnce {
			continue
		}
		if soonest = min(soonest, delay(l.bucket, now)); soonest == 0 {
			return l, 0
		}
	}
	return nil, soonest
}

// delay returns how long until a bucket holds a whole call. A nil bucket always does.
func delay(bucket *rate.Limiter, now time.Time) time.Duration {
	if bucket == nil {
		return 0
	}
	missing := max(1-bucket.TokensAt(now), 0)
	return time.Duration(math.Ceil(missing / float64(bucket.Limit()) * float64(time.Second)))
}

// Prune forgets the owners that have no wish, no call in flight and a full bucket.
func (s *Scheduler[C, O]) Prune(now time.Time) {
	for kind := range s.queues {
		maps.DeleteFunc(s.queues[kind].lines, func(_ O, l *line) bool {
			return l.callers.Len()+l.inFlight == 0 && (l.bucket == nil || l.bucket.TokensAt(now) >= float64(l.bucket.Burst()))
		})
	}
}
