package broker

import (
	"net/netip"
	"slices"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// tokensPerPod covers a rotation in each of two volumes.
const tokensPerPod = 4

// entry is the session of one pod, or of one token that only AWS can check.
type entry struct {
	pod     token.Pod
	session session.Session
	// tokens is never empty. The last one expires last, and is the one sent to AWS.
	tokens []*token.Token
	// source is set for an unverified token, whose pod and service account are only claims.
	source *source
	held   []*request
	// timer fires when the session or a held request needs another look.
	timer *time.Timer
}

// owner is who takes turns: a service account, or the address that unverified tokens come from.
type owner struct {
	account association.Account
	address netip.Addr
}

func (e *entry) token() *token.Token { return e.tokens[len(e.tokens)-1] }

func (b *Broker) newSession(account association.Account, now session.Now) session.Session {
	for neighbour := range b.accounts[account] {
		return session.New(&b.config.Policy, account, &neighbour.session, now)
	}
	return session.New(&b.config.Policy, account, nil, now)
}

func (b *Broker) newEntry(pod token.Pod, s session.Session, now session.Now) *entry {
	e := &entry{pod: pod, session: s}
	e.timer = time.AfterFunc(scheduler.Never, func() {
		b.update(func(now session.Now) {
			if b.has(e) {
				b.advance(e, now)
			}
		})
	})
	if b.accounts[pod.Account] == nil {
		b.accounts[pod.Account] = map[*entry]bool{}
		b.config.Associations.Track(pod.Account)
	}
	b.accounts[pod.Account][e] = true
	e.session.AssociationsRead(b.config.Associations.Get(pod), now)
	return e
}

func (b *Broker) has(e *entry) bool { return b.accounts[e.pod.Account][e] }

// addPod makes the entry of a verified pod. A full cache loses the pod that has gone longest without asking.
func (b *Broker) addPod(pod token.Pod, s session.Session, now session.Now) *entry {
	if len(b.entries) >= b.config.MaxPods {
		var oldest *entry
		for _, e := range b.entries {
			if oldest == nil || e.session.LastAsked().Before(oldest.session.LastAsked()) {
				oldest = e
			}
		}
		b.remove(oldest, fault.New(report.TooManyRequests, oldest.pod.Account, "more pods ask for credentials on this node than --max-cache-size allows"))
	}
	b.entries[pod] = b.newEntry(pod, s, now)
	return b.entries[pod]
}

func (b *Broker) addToken(e *entry, t *token.Token) {
	if b.tokens[t.Raw] != nil {
		return
	}
	b.tokens[t.Raw] = t
	e.tokens = append(e.tokens, t)
	slices.SortStableFunc(e.tokens, func(x, y *token.Token) int { return x.Expires.Compare(y.Expires) })
	if len(e.tokens) > tokensPerPod {
		delete(b.tokens, e.tokens[0].Raw)
		e.tokens = slices.Delete(e.tokens, 0, 1)
	}
	e.session.TokenAdded(e.token().Expires)
}

// remove gives the entry's held requests the reason.
func (b *Broker) remove(e *entry, reason *fault.Error) {
	e.timer.Stop()
	b.scheduler.Wish(e, owner{}, scheduler.None)
	for _, r := range e.held {
		b.release(r, session.Answer{Refusal: reason})
	}
	e.held = nil
	if e.source != nil {
		delete(b.unverified, e.token().Raw)
		delete(e.source.entries, e)
	} else {
		delete(b.entries, e.pod)
		for _, t := range e.tokens {
			delete(b.tokens, t.Raw)
		}
		b.markDirty(e.pod)
	}
	account := e.pod.Account
	if delete(b.accounts[account], e); len(b.accounts[account]) == 0 {
		delete(b.accounts, account)
		b.config.Associations.Untrack(account)
	}
}

// advance follows every event. It carries out what the session now wants.
func (b *Broker) advance(e *entry, now session.Now) {
	wait := scheduler.Never
	e.held = slices.DeleteFunc(e.held, func(r *request) bool {
		answer := e.session.Answer(r.Request, now.Time)
		if answer.HoldUntil.IsZero() {
			b.release(r, answer)
			return true
		}
		wait = min(wait, answer.HoldUntil.Sub(now.Time))
		return false
	})

	plan, notes := e.session.Advance(now)
	b.record(e, notes)

	if e.source == nil {
		b.scheduler.Wish(e, owner{account: e.pod.Account}, plan.Call)
	} else {
		b.scheduler.Wish(e, owner{address: e.source.address}, unverifiedKind(plan.Call))
	}

	if !plan.Until.IsZero() {
		wait = min(wait, plan.Until.Sub(now.Time))
	}
	e.timer.Reset(wait)

	if notes.Recovered {
		for neighbour := range b.accounts[e.pod.Account] {
			neighbour.session.NeighbourRecovered(now.Time)
			b.advance(neighbour, now)
		}
	}
}

// record passes a session's notes to the metrics, the journal and the saved state.
func (b *Broker) record(e *entry, notes session.Notes) {
	meters, journal, pod := b.config.Metrics, b.config.Journal, e.pod
	if notes.Save {
		b.markDirty(pod)
	}
	if notes.Backfill != 0 {
		meters.Backfill(notes.Backfill == session.BackfillServed)
	}
	if notes.FirstAfter != nil {
		meters.FirstCredentials(*notes.FirstAfter)
	}
	if issued, renewal := notes.Issued, notes.Renewal; issued != nil {
		b.records <- func() { journal.Issued(pod, issued, renewal) }
	}
	if failure := notes.RenewalFailed; failure != nil {
		if meters.RenewalFailed(failure); notes.OutageBegan {
			b.records <- func() { journal.RenewalFailed(pod, failure) }
		}
	}
	// An unverified token's pod gets an Event only where AWS read the token and objected to something else.
	if refusal, role := notes.Refusal, notes.Role; refusal != nil && (e.source == nil || refusal.RequestID != "" && refusal.Denial()) {
		b.records <- func() { journal.Refused(pod, role, refusal) }
	}
}
