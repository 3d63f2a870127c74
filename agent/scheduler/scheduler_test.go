package scheduler_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"podcreds.io/podcreds/agent/scheduler"
)

var start = time.Unix(1000, 0)

// drain returns the callers that may go now, in order.
func drain(s *scheduler.Scheduler[string, byte], now time.Time) (string, time.Duration) {
	var sent []string
	for {
		ticket, wait := s.Next(now)
		if wait > 0 {
			return strings.Join(sent, " "), wait
		}
		ticket.Done()
		sent = append(sent, ticket.Caller)
	}
}

// wish takes each caller's first letter as its owner.
func wish(s *scheduler.Scheduler[string, byte], kind scheduler.Kind, callers string) {
	for caller := range strings.FieldsSeq(callers) {
		s.Wish(caller, caller[0], kind)
	}
}

func TestKindsGoByPriorityAndOwnersInTurn(t *testing.T) {
	s := scheduler.New[string, byte](scheduler.Limits{})
	wish(s, scheduler.Renewal, "c1")
	wish(s, scheduler.First, "a1 a2 a3 b1 b2 a1")
	if sent, wait := drain(s, start); sent != "a1 b1 a2 b2 a3 c1" || wait != scheduler.Never {
		t.Errorf("sent %s, and then a wait of %s", sent, wait)
	}
}

func TestAWithdrawnWishCostsNothing(t *testing.T) {
	s := scheduler.New[string, byte](scheduler.Limits{Ceiling: scheduler.Rate{PerSecond: 2, Burst: 1}})
	for range 1000 {
		wish(s, scheduler.Change, "a1")
		wish(s, scheduler.None, "a1")
	}
	wish(s, scheduler.Retry, "b1 b2")
	if sent, wait := drain(s, start); sent != "b1" || wait != 500*time.Millisecond {
		t.Errorf("sent %s, and then a wait of %s", sent, wait)
	}
}

func TestAnOwnersLimitsHoldUpNoOther(t *testing.T) {
	var limits scheduler.Limits
	limits.Kinds[scheduler.Change].Owner = scheduler.Rate{PerSecond: 1, Burst: 1}
	limits.Kinds[scheduler.Unverified].OwnerAtOnce = 1
	s := scheduler.New[string, byte](limits)
	wish(s, scheduler.Unverified, "c1 c2")
	running, _ := s.Next(start)
	wish(s, scheduler.Change, "a1 a2 b1")
	if sent, wait := drain(s, start); sent != "a1 b1" || wait != time.Second {
		t.Errorf("sent %s, and then a wait of %s", sent, wait)
	}
	running.Done()
	s.Prune(start)
	wish(s, scheduler.Change, "b2")
	if sent, _ := drain(s, start); sent != "c2" {
		t.Errorf("sent %s", sent)
	}
}

// Each owner always has a wish of one kind, so the ceiling always binds.
func TestNoOwnerOfAnyKindStarves(t *testing.T) {
	const owners = 12
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := scheduler.New[int, int](scheduler.Limits{Ceiling: scheduler.Rate{PerSecond: 100, Burst: 10}})
		var kinds [owners]scheduler.Kind
		var lastServed [owners]int
		for owner := range owners {
			kinds[owner] = scheduler.First + scheduler.Kind(random.IntN(int(scheduler.Refused)))
			for caller := range 1 + random.IntN(100) {
				s.Wish(caller*owners+owner, owner, kinds[owner])
			}
		}
		now := start
		for sent := 0; sent < 2000; {
			ticket, wait := s.Next(now)
			if now = now.Add(wait); wait > 0 {
				continue
			}
			sent++
			served := ticket.Caller % owners
			lastServed[served] = sent
			s.Wish(ticket.Caller, served, kinds[served])
			for owner, last := range lastServed {
				if sent-last > 15*owners {
					t.Fatalf("seed %d: owner %d of kind %d has been passed %d times", seed, owner, kinds[owner], sent-last)
				}
			}
		}
		if took := now.Sub(start).Round(time.Millisecond); took != 19900*time.Millisecond {
			t.Fatalf("seed %d: 2,000 calls at 100 a second took %s", seed, took)
		}
	}
}
