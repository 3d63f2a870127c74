package broker_test

import (
	"fmt"
	"testing"
	"time"

	"podcreds.io/podcreds/internal/report"
)

func TestUnverifiedClaimsPickNoCacheEntry(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.settled("api", "x")
		victim, forged := w.token("api", "one"), w.unverified("api", "one")
		w.with(func(f *facts) { f.rejected[forged.Raw] = true })
		w.expect(victim, "x", oneTrip)
		w.expect(forged, "403 TokenRejected", oneTrip)
		w.with(func(f *facts) { f.outage = report.UpstreamUnavailable })
		w.expect(forged, "503 UpstreamUnavailable", 10*time.Second)
		w.expect(victim, "x", atOnce)
	})
}

func TestATokenThatAWSAcceptsCountsFromThenOn(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		pod := w.unverified("api", "one")
		time.AfterFunc(3*time.Second, func() { w.eksAuthKnows("api", "x"); w.mirror("api", "x") })
		each(20, func(int) { w.expect(pod, "x", 3*time.Second+2*oneTrip) })
		if known := w.Known(pod.Raw); known == nil || !known.Verified {
			t.Fatal("the token is not remembered")
		}
		w.with(func(f *facts) { f.outage = report.UpstreamUnavailable })
		w.expect(pod, "x", atOnce)
		w.expect(w.token("api", "one"), "x", atOnce)
	})
}

func TestAcceptedTokensCostTheirAddressNothing(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.settled("api", "x")
		for i := range 110 {
			w.expect(w.unverified("api", fmt.Sprint("pod-", i)), "x", oneTrip)
		}
	})
}

func TestJunkSpendsOnlyItsOwnAddresssBudget(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		for range 60 {
			each(100, func(int) {
				junk := w.unverified("api", "junk")
				w.with(func(f *facts) { f.rejected[junk.Raw] = true })
				w.askFrom(t.Context(), junk, "10.0.0.66")
			})
			time.Sleep(time.Second)
		}
		if calls := len(w.calls("junk", ever)); calls > 32+10+12 {
			t.Errorf("6,000 junk tokens cost %d calls", calls)
		}
		w.expect(w.unverified("api", "junk"), "x", oneTrip)
	})
}

func TestCyclingThroughGenuineTokensSpendsTheBudgetToo(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		for range 600 {
			w.ask(w.unverified("api", "one"))
			time.Sleep(50 * time.Millisecond)
		}
		if calls := len(w.calls("", ever)); calls > 40 {
			t.Errorf("600 tokens of one pod cost %d calls", calls)
		}
	})
}

func TestAnAcceptedTokenJoinsItsPodsEntry(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		// The pod's verified token is held, between two tries, when its other one is accepted.
		time.AfterFunc(oneTrip+time.Millisecond, func() {
			w.eksAuthKnows("api", "x")
			w.ask(w.unverified("api", "one"))
		})
		w.expect(w.token("api", "one"), "x", 2*oneTrip+time.Millisecond)

		// Credentials that are stale are followed up, however their token was checked.
		w.mirror("api", "y")
		pod := w.unverified("api", "two")
		w.Drop(w.token("api", "one").Pod, nil)
		w.expect(pod, "x", oneTrip)
		w.eksAuthKnows("api", "y")
		time.Sleep(3 * time.Second)
		w.expect(pod, "y", atOnce)
	})
}

func TestAFullNodeStartsFromOneAddressWithAKeyThatTheAgentLacks(t *testing.T) {
	for _, lag := range []time.Duration{0, 3 * time.Second} {
		inWorld(t, defaults(), func(_ *testing.T, w *world) {
			time.AfterFunc(lag, func() { w.eksAuthKnows("api", "x"); w.mirror("api", "x") })
			each(250, func(i int) { w.expect(w.unverified("api", fmt.Sprint("pod-", i)), "x", lag+10*oneTrip) })
		})
	}
}

func TestUnverifiedTokensFromManyAddressesLockNobodyOut(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		each(1200, func(i int) {
			w.askFrom(t.Context(), w.unverified("none", fmt.Sprint("none-", i)), fmt.Sprint("10.0.1.", i%3))
		})
		w.expect(w.unverified("api", "one"), "x", oneTrip)
	})
}
