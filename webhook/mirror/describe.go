package mirror

import (
	"context"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/eksapi"
)

// A listing has no roles, so associations are described: new and changed ones at once, and the others in turn.
const (
	// One that a pod uses has its turn after usedIntervals, or usedAtRest. Any other has it after unusedEvery.
	usedIntervals = 3
	usedAtRest    = time.Minute
	unusedEvery   = time.Hour
	// unusedShare: while used ones are due, the others get one turn in so many.
	unusedShare = 10
	// Turns take a third of the rate, or at rest one call in each restGap.
	turnShare = 3
	restGap   = 3 * time.Second

	// describeGrace lets a new association be described first, so that it is written once.
	describeGrace = time.Second
	// A change to an ACK object reaches EKS only later, so it is described again after recheckAfter.
	recheckAfter = 15 * time.Second
	// leastGap keeps an object that is edited without end from taking all calls.
	leastGap = time.Second
)

// turns belongs to the describer.
type turns struct {
	last  time.Time
	taken int
}

func (t *term) describeForever(ctx context.Context) {
	var turns turns
	for ctx.Err() == nil {
		e, id, wait := t.nextToDescribe(&turns, t.cluster.InUse(), time.Now())
		if e == nil {
			pause.For(ctx, wait, t.describer)
			continue
		}
		var details eksapi.Details
		err := t.call(ctx, apiDescribe, func(ctx context.Context) (err error) {
			details, err = t.config.EKS.Describe(ctx, id)
			return err
		})
		if t.record(e, details, err); ctx.Err() != nil || eksapi.Classify(err) == eksapi.NotFound {
			continue
		}
		if t.note(apiDescribe, err); err != nil {
			pause.For(ctx, min(t.config.Interval, restInterval), nil)
		}
	}
}

// nextToDescribe returns the association that is due, or else how long to wait.
func (t *term) nextToDescribe(turns *turns, inUse map[association.Account]bool, now time.Time) (next *entry, id string, wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	gap, usedEvery := time.Duration(turnShare*float64(time.Second)/t.config.QPS), usedIntervals*t.config.Interval
	if wait = t.config.Interval; t.resting(now) {
		gap, usedEvery, wait = max(gap, restGap), max(usedEvery, usedAtRest), restInterval
	}
	// due reports whether a time has come, and otherwise shortens the wait to it.
	due := func(at time.Time) bool {
		if at.After(now) {
			wait = min(wait, at.Sub(now))
		}
		return !at.After(now)
	}
	var used, unused *entry
	nextInUse := false
	for account, e := range t.entries {
		switch isUsed := inUse[account]; {
		case !e.describeAt.IsZero():
			if due(e.describeAt) && (next == nil || isUsed && !nextInUse || isUsed == nextInUse && e.describeAt.After(next.describeAt)) {
				next, nextInUse = e, isUsed
			}
		case isUsed:
			used = longerAgo(used, e)
		default:
			unused = longerAgo(unused, e)
		}
	}
	if next == nil && due(turns.last.Add(gap)) {
		usedDue := used != nil && due(used.describedAt.Add(usedEvery))
		// A new leader takes the unused ones as just described.
		unusedDue := unused != nil && due(unused.describedAt.Add(unusedEvery)) && due(t.startedAt.Add(unusedEvery))
		switch {
		case unusedDue && (!usedDue || turns.taken%unusedShare == 0):
			next = unused
		case usedDue:
			next = used
		default:
			return nil, "", wait
		}
		turns.last = now
		turns.taken++
	}
	if next == nil {
		return nil, "", wait
	}
	next.describedAt, next.describeAt = now, time.Time{}
	if recheck := next.changedAt.Add(recheckAfter); recheck.After(now) {
		next.describeAt = recheck
	}
	return next, next.spec.AssociationID, 0
}

func longerAgo(a, b *entry) *entry {
	if a == nil || b.describedAt.Before(a.describedAt) {
		return b
	}
	return a
}

func (t *term) record(e *entry, details eksapi.Details, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	spec := &e.spec
	if err == nil {
		spec.RoleARN, spec.TargetRoleARN = details.RoleARN, details.TargetRoleARN
		spec.CreatedAt, spec.ModifiedAt = details.CreatedAt, details.ModifiedAt
		t.queue.Add(accountOf(*spec))
	} else if spec.RoleARN == "" {
		e.describeAt = time.Now().Add(recheckAfter)
	}
}

// objectChanged has an account described at once, since its ACK or Crossplane object has changed.
func (t *term) objectChanged(account association.Account) {
	t.activate()
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.entries[account]; e != nil {
		e.changedAt = time.Now()
		if e.describeAt = e.describedAt.Add(leastGap); e.describeAt.Before(e.changedAt) {
			e.describeAt = e.changedAt
		}
		pause.Wake(t.describer)
	}
}
