package broker_test

import (
	"fmt"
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
			if a := w.expect(pod, "x", oneTrip); a.key != old.key || time.Until(a.expires) > 15*time.Minute+time.Second {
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

func TestCredentialsWhoseAssociationIsNotInTheMirrorAreCheckedOnce(t *testing.T) {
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

func TestDeclaredChangesApplyAtOnce(t *testing.T) {
	for _, onEKS := range []bool{false, true} {
		config := defaults()
		config.Policy.OnEKS = onEKS
		inWorld(t, config, func(_ *testing.T, w *world) {
			pod := w.token("api", "one")
			w.declare("api", "x")
			w.expect(pod, "x", 2*oneTrip)
			w.declare("api", "y")
			// The change overtakes the call for the role before it.
			time.AfterFunc(oneTrip-time.Millisecond, func() { w.declare("api", "z") })
			w.expect(pod, "z", 4*oneTrip)

			w.with(func(f *facts) { f.outage = report.UpstreamUnavailable })
			w.declare("api", "y")
			w.expectLife(pod, "z", short)
			w.with(func(f *facts) { f.outage = "" })
			time.Sleep(2 * time.Second)
			w.expectLife(pod, "y", long)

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
	config := defaults()
	config.Policy.OnEKS = false
	inWorld(t, config, func(_ *testing.T, w *world) {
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

func TestNeighboursDoNotNoticeAnAssociationThatIsEditedAgainAndAgain(t *testing.T) {
	for _, outage := range []report.Cause{"", report.TrustRefused} {
		inWorld(t, defaults(), func(t *testing.T, w *world) {
			w.declare("busy", "x")
			w.declare("neighbour", "a")
			neighbour := w.token("neighbour", "neighbour")
			w.expect(neighbour, "a", 2*oneTrip)
			each(100, func(i int) { w.expect(w.token("busy", fmt.Sprint("busy-", i)), "x", 2*oneTrip) })
			w.with(func(f *facts) { f.refusals = map[string]report.Cause{"busy": outage} })
			for i := range 1200 {
				w.declare("busy", []string{"y", "x"}[i%2])
				time.Sleep(100 * time.Millisecond)
			}
			if calls := len(w.calls("", time.Now().Add(-time.Minute))); calls > 60*(10+50)+2 {
				t.Errorf("the second minute of edits cost %d calls", calls)
			}
			w.declare("neighbour", "b")
			w.expect(neighbour, "b", 2*oneTrip)
			each(200, func(i int) { w.expect(w.token("neighbour", fmt.Sprint("new-", i)), "b", 2*oneTrip) })
		})
	}
}

func TestADeclaredPodIsServedWhileOnlyEKSAuthIsAway(t *testing.T) {
	for name, c := range map[string]struct {
		away   func(*facts)
		want   string
		within time.Duration
	}{
		"failing":          {func(f *facts) { f.eksOutage = report.UpstreamUnavailable }, "x", 2 * oneTrip},
		"throttling":       {func(f *facts) { f.eksOutage = report.Throttled }, "x", 2 * oneTrip},
		"silent":           {func(f *facts) { f.eksSilent = true }, "x", 2*time.Second + oneTrip},
		"a stopped mirror": {func(f *facts) { f.eksOutage, f.mirrorStopped = report.Throttled, true }, "503 Throttled", 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, defaults(), func(_ *testing.T, w *world) {
				w.declare("api", "x")
				w.declare("both", "x")
				w.settled("both", "eks")
				w.with(c.away)
				w.expect(w.token("api", "one"), c.want, c.within)
				if a := w.ask(w.token("both", "two")); a.key != "" {
					w.t.Errorf("a pod with an EKS association got %s", a.is)
				}
			})
		})
	}
}
