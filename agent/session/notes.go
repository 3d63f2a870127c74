package session

import (
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
)

// BackfillResult is how a wait for an association ended.
type BackfillResult uint8

// The zero value is no result.
const (
	BackfillServed BackfillResult = iota + 1
	BackfillExpired
)

// Notes are what has happened since the last Advance that others must record or pass on.
type Notes struct {
	// Save is set when Saved would return something else.
	Save bool
	// Issued holds new credentials. In a Renewal they replace ones that were still valid.
	Issued  *exchange.Credentials
	Renewal bool
	// FirstAfter is how long the pod waited for its first credentials.
	FirstAfter *time.Duration
	// Recovered calls for NeighbourRecovered on the service account's other sessions.
	Recovered bool
	// RenewalFailed is a failed try of a pod that had credentials. If OutageBegan, it is the first, and the pod keeps them.
	RenewalFailed *fault.Error
	OutageBegan   bool
	// Refusal is a failure that has cost the pod something, and Role the role that it should have had, if known.
	Refusal  *fault.Error
	Role     string
	Backfill BackfillResult
}

func (s *Session) takeNotes() Notes {
	notes := s.notes
	s.notes = Notes{}
	return notes
}

// noteFailure leaves out a wait that ends within one hold: that is back-fill at work, and nothing to warn about.
func (s *Session) noteFailure(now time.Time, podEnded bool) {
	f := &s.failures
	if f.latest == nil || s.grant.valid(now) {
		return
	}
	final := podEnded || s.State(now) == Refused
	if final && f.backfill {
		f.backfill, s.notes.Backfill = false, BackfillExpired
	}
	if f.noted != f.latest && (final || now.Sub(f.since) >= s.policy.Hold) {
		f.noted, s.notes.Refusal, s.notes.Role = f.latest, f.latest, s.view.Set.InEffect().Role()
	}
}
