package broker

import (
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/internal/association"
)

// settleTime is how long EKS Auth may lag behind a change to an association.
const settleTime = 90 * time.Second

// account is what the watcher has said about a service account that has entries.
type account struct {
	set     association.Set
	entries map[*entry]bool
	// mirroredAt is when set.Mirrored last changed, on the steady clock.
	mirroredAt time.Time
	// newUntil is when the latest association stops being new, on the steady clock.
	newUntil time.Time
	// deletedID is the EKS association that the mirror saw go, until another comes.
	deletedID string
	// news limits the tries that changes start outside any budget, since a tenant can edit an Association at will.
	news *rate.Limiter
}

func (b *Broker) account(name association.Account, now time.Time) *account {
	a := b.accounts[name]
	if a == nil {
		a = &account{entries: map[*entry]bool{}, news: rate.NewLimiter(1, 10)}
		b.accounts[name] = a
		b.config.Associations.Track(name)
		a.update(b.config.Associations.Get(name), now, b.config.Wall())
	}
	return a
}

// update takes in what the watcher says. It reports whether an association came
// or changed, and whether one went. Hearing for the first time of an association
// that is not new is neither.
func (a *account) update(next association.Set, now, wall time.Time) (came, went bool) {
	before := a.set
	if next.MirroredKnown {
		a.set.Mirrored, a.set.MirroredKnown = next.Mirrored, true
	}
	if next.DeclaredKnown {
		a.set.Declared, a.set.DeclaredKnown = next.Declared, true
	}

	switch was, is := &before.Mirrored, &a.set.Mirrored; {
	case *was == *is:
	case !is.Exists():
		a.mirroredAt, a.deletedID, went = now, was.ID, was.Origin == association.EKS
	case !before.MirroredKnown, was.ID == is.ID && was.Origin == is.Origin && was.Role() == "":
		age := max(wall.Sub(is.ChangedAt), 0)
		a.mirroredAt, came = now.Add(-age), age < settleTime
	default:
		a.mirroredAt, a.deletedID, came = now, "", true
	}

	switch was, is := &before.Declared, &a.set.Declared; {
	case *was == *is:
	case !is.Exists():
		went = true
	default:
		came = came || before.DeclaredKnown || wall.Sub(is.ChangedAt) < settleTime
	}
	if came {
		a.newUntil = now.Add(settleTime)
	}
	return came, went
}

func (a *account) settlesAt() time.Time { return a.mirroredAt.Add(settleTime) }

// forbids reports credentials from a Declared association that has since changed or gone.
func (a *account) forbids(c *exchange.Credentials) bool {
	return c.Origin == association.Declared && a.set.DeclaredKnown && c.Spec != a.set.Declared.Spec
}

// doubts reports credentials that disagree with the mirror. Either may be the one
// that lags, so they stay in use until EKS Auth answers otherwise.
func (a *account) doubts(c *exchange.Credentials) bool {
	mirrored := &a.set.Mirrored
	if mirrored.Origin != association.EKS {
		return c.Origin == association.EKS && a.deletedID != "" && (c.AssociationID == a.deletedID || c.AssociationID == "")
	}
	return c.Origin != association.EKS ||
		c.AssociationID != "" && mirrored.ID != "" && c.AssociationID != mirrored.ID ||
		mirrored.Role() != "" && !c.IsRole(mirrored.Role())
}

// Changed takes in a change to an account's associations.
func (b *Broker) Changed(name association.Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.accounts[name]
	if a == nil {
		return
	}
	now, before := b.config.Steady(), a.set
	came, went := a.update(b.config.Associations.Get(name), now, b.config.Wall())
	if a.set == before {
		return
	}
	atOnce := (came || went) && a.news.AllowN(now, 1)
	for e := range a.entries {
		if e.grant != nil && a.forbids(e.grant.Credentials) {
			e.grant, e.asked = nil, true
			b.markDirty(e.pod)
		}
		switch {
		case came:
			e.windowEnd = now.Add(b.config.Window)
		case went && !a.set.Any():
			// Nothing is on its way, so the pod gets its "no" without a wait.
			e.windowEnd = now
		}
		e.doubted = e.grant != nil && a.doubts(e.grant.Credentials)
		if came || went {
			e.failures, e.turnAt = 0, time.Time{}
			e.urgent = e.urgent || atOnce && (e.doubted || !e.grant.valid(now) && (came || e.failure == nil))
		}
		b.advance(e, now)
		e.wakeWaiters()
	}
}
