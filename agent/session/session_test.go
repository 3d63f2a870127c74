package session_test

import (
	"testing"
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// TestTheTableOfStates walks the table in CONTRIBUTING.md. Package broker tests sessions over time.
func TestTheTableOfStates(t *testing.T) {
	now := session.Now{Time: time.Unix(1000, 0), Wall: time.Unix(1_800_000_000, 0)}
	s := session.New(&session.Policy{OnEKS: true, Hold: 10 * time.Second, Window: 30 * time.Second, Retention: 3 * time.Hour}, association.Account{}, nil, now)
	s.TokenAdded(now.Wall.Add(24 * time.Hour))
	pass := func(d time.Duration) func() {
		return func() { now = session.Now{Time: now.Add(d), Wall: now.Wall.Add(d)} }
	}
	ask := func() { s.Asked(now.Time) }
	answer := func(outcome session.Outcome) func() {
		return func() { s.Answered(s.Sent(scheduler.First, now.Time), outcome, now) }
	}
	fail := func(cause report.Cause) func() {
		return answer(session.Outcome{Failure: fault.New(cause, association.Account{}, "")})
	}
	issue := answer(session.Outcome{Credentials: &exchange.Credentials{Origin: association.EKS, AssociationID: "a-1", Lifetime: 6 * time.Hour}})
	mirror := func(a association.Association) func() {
		return func() {
			s.AssociationsRead(association.Set{Mirrored: a, MirroredKnown: true, DeclaredKnown: true}, now)
		}
	}
	for _, step := range []struct {
		name  string
		event func()
		state session.State
		call  scheduler.Kind
	}{
		{"no association", mirror(association.Association{}), session.Empty, scheduler.None},
		{"a request", ask, session.Empty, scheduler.First},
		{"a temporary failure", fail(report.Throttled), session.Failing, scheduler.None},
		{"its backoff", pass(100 * time.Millisecond), session.Failing, scheduler.Retry},
		{"a refusal", fail(report.NoAssociation), session.Waiting, scheduler.None},
		{"its backoff", pass(time.Second), session.Waiting, scheduler.Backfill},
		{"the window's end", pass(30 * time.Second), session.Refused, scheduler.None},
		{"a request", ask, session.Refused, scheduler.Refused},
		{"a new association", mirror(association.Association{Origin: association.EKS, ID: "a-1"}), session.Waiting, scheduler.Change},
		{"credentials", issue, session.Ready, scheduler.None},
		{"the renewal time", pass(3 * time.Hour), session.Ready, scheduler.Renewal},
		{"half of what was left", pass(90 * time.Minute), session.Ready, scheduler.Retry},
		{"a temporary failure", fail(report.Throttled), session.Ready, scheduler.None},
		{"a deletion", mirror(association.Association{}), session.Stale, scheduler.Change},
		{"the same credentials", issue, session.Stale, scheduler.None},
		{"two seconds", pass(2 * time.Second), session.Stale, scheduler.Retry},
		{"a denial", fail(report.NoAssociation), session.Refused, scheduler.None},
		{"credentials, late enough", func() { pass(90 * time.Second)(); issue() }, session.Ready, scheduler.None},
		{"their end", pass(6 * time.Hour), session.Empty, scheduler.None},
		{"a request with an expired token", func() { pass(24 * time.Hour)(); ask() }, session.Empty, scheduler.None},
	} {
		step.event()
		if plan, _ := s.Advance(now); s.State(now.Time) != step.state || plan.Call != step.call {
			t.Fatalf("after %s: state %d and call %d, want %d and %d", step.name, s.State(now.Time), plan.Call, step.state, step.call)
		}
	}
}
