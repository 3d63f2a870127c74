package broker_test

import (
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/internal/report"
)

func TestARoleChangeWaitsForEKSAuthWithoutCachingTheOldRole(t *testing.T) {
	for _, lag := range []time.Duration{0, 20 * time.Second, 85 * time.Second} {
		inWorld(t, defaults(), func(t *testing.T, w *world) {
			w.settled("api", "x")
			pod := w.token("api", "one")
			old := w.expect(pod, "x", oneTrip)
			w.mirror("api", "y")
			time.Sleep(lag)
			if a := w.expect(pod, "x", atOnce); a.key != old.key || time.Until(a.expires) > 15*time.Minute+time.Second {
				t.Errorf("during the lag the pod got %q for %s, want %q for 15 minutes", a.key, time.Until(a.expires), old.key)
			}
			newcomer := w.token("api", "two")
			w.expect(newcomer, "x", oneTrip)
			w.eksAuthKnows("api", "y")
			time.Sleep(2*time.Second + 3*oneTrip)
			if a := w.expect(pod, "y", atOnce); time.Until(a.expires) < 5*time.Hour {
				t.Errorf("the new role came with %s to run", time.Until(a.expires))
			}
			w.expect(newcomer, "y", atOnce)
		})
	}
}

func TestALagPastTheUsualIsStillCaughtUp(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		w.expect(pod, "x", oneTrip)
		w.mirror("api", "y")
		time.Sleep(4 * time.Minute)
		w.eksAuthKnows("api", "y")
		time.Sleep(2*time.Minute + time.Second)
		w.expect(pod, "y", atOnce)
	})
}

func TestAStaleMirrorCostsLittleAndOverridesNothing(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		w.eksAuthKnows("api", "y")
		pod := w.token("api", "one")
		w.expect(pod, "y", oneTrip)
		time.Sleep(12 * time.Hour)
		w.expect(pod, "y", atOnce)
		if calls := len(w.calls("", ever)); calls > 12 {
			t.Errorf("%d calls in 12 hours", calls)
		}
	})
}

func TestOnlyEKSAuthDropsEKSCredentials(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		w.expect(pod, "x", oneTrip)
		w.mirror("api", "")
		time.Sleep(40 * time.Second)
		w.expect(pod, "x", atOnce)
		w.eksAuthKnows("api", "")
		time.Sleep(2*time.Second + 2*oneTrip)
		w.expect(pod, "403 NoAssociation", oneTrip)

		w.mirror("api", "y")
		time.AfterFunc(3*time.Second, func() { w.eksAuthKnows("api", "y") })
		w.expect(pod, "y", 4*time.Second+2*oneTrip)
	})
}

func TestCredentialsThatNoMirrorVouchesForAreCheckedOnce(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.eksAuthKnows("api", "x")
		pod := w.token("api", "one")
		w.expect(pod, "x", oneTrip)
		w.eksAuthKnows("api", "y")
		time.Sleep(2 * time.Hour)
		w.expect(pod, "y", atOnce)
		if calls := len(w.calls("", ever)); calls != 2 {
			t.Errorf("%d calls, want 2", calls)
		}
	})
}

func TestAnUpdateThatKeepsTheRoleIsFetchedOnceItHasSettled(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		w.expect(w.token("api", "one"), "x", oneTrip)
		changed := time.Now()
		w.mirror("api", "x")
		time.Sleep(time.Hour)
		if calls := w.calls("", changed); len(calls) != 1 || calls[0].Sub(changed) != 90*time.Second {
			t.Errorf("calls at %v after a change at %v", calls, changed)
		}
	})
}

func TestDeclaredChangesApplyAtOnce(t *testing.T) {
	for _, onEKS := range []bool{false, true} {
		policy := defaults()
		policy.OnEKS = onEKS
		inWorld(t, policy, func(_ *testing.T, w *world) {
			pod := w.token("api", "one")
			w.declare("api", "x")
			w.expect(pod, "x", 2*oneTrip)
			w.declare("api", "y")
			// The change overtakes the call for the role before it.
			time.AfterFunc(oneTrip-time.Millisecond, func() { w.declare("api", "z") })
			w.expect(pod, "z", 4*oneTrip)

			w.with(func(f *facts) { f.outage = report.UpstreamUnavailable })
			w.declare("api", "y")
			w.expect(pod, "503 UpstreamUnavailable", 10*time.Second)
			w.with(func(f *facts) { f.outage = "" })
			w.expect(pod, "y", 6*time.Second)

			w.declare("api", "")
			w.expect(pod, "403 NoAssociation", oneTrip)
		})
	}
}

func TestEKSOutranksDeclared(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		pod := w.token("api", "one")
		w.declare("api", "declared")
		w.expect(pod, "declared", 2*oneTrip)
		w.eksAuthKnows("api", "eks")
		w.mirror("api", "eks")
		time.Sleep(2 * oneTrip)
		w.expect(pod, "eks", atOnce)
		w.declare("api", "")
		w.expect(pod, "eks", atOnce)
	})
}

func TestAnUnsyncedWatcherMeansUnknown(t *testing.T) {
	policy := defaults()
	policy.OnEKS = false
	inWorld(t, policy, func(_ *testing.T, w *world) {
		w.with(func(f *facts) { f.blind = true })
		pod := w.token("api", "one")
		for range 5 {
			w.expect(pod, "503 AssociationUnknown", 10*time.Second)
		}
	})
}

func TestEditingAnAssociationCannotSpendTheQuota(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.with(func(f *facts) { f.latency = 0 })
		w.declare("api", "x")
		w.expect(w.token("api", "one"), "x", atOnce)
		began := time.Now()
		for i := range 6000 {
			w.declare("api", []string{"x", "y"}[i%2])
			synctest.Wait()
			time.Sleep(10 * time.Millisecond)
		}
		// Each try is two calls: EKS Auth, then STS.
		if tries := len(w.calls("", began)) / 2; tries > (10+60)+(30+60*10) {
			t.Errorf("a minute of edits cost %d tries", tries)
		}
	})
}
