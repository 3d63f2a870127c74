package session

import (
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// Saved is the part of a session that outlasts a restart. It holds secrets.
type Saved struct {
	Grant     *grant          `json:"grant"`
	View      view            `json:"view"`
	Last      report.Exchange `json:"last"`
	Delivered delivery        `json:"delivered"`
}

// Saved is false if there are no credentials to keep.
func (s *Session) Saved() (Saved, bool) {
	return Saved{Grant: s.grant, View: s.view, Last: s.last.report, Delivered: s.delivered}, s.grant != nil && s.caches()
}

// Restore returns a Ready or Stale session, or false if the credentials are of no use.
func Restore(policy *Policy, account association.Account, saved Saved, now Now) (Session, bool) {
	s := Session{policy: policy, account: account, view: saved.View, delivered: saved.Delivered, lastAsked: now.Time, windowEnd: now.Time, recheckAt: now.Add(settleTime)}
	g := saved.Grant
	if !s.caches() || !g.valid(now.Time) || g.Credentials == nil || g.IssuedAt.After(now.Time) {
		return Session{}, false
	}
	g.body = g.Credentials.Body(g.Credentials.Expires)
	s.grant, s.standing, s.last = g, s.view.judge(g), lastTry{endedAt: g.IssuedAt, report: saved.Last}
	return s, true
}
