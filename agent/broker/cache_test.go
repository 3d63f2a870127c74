package broker_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

func TestOneCallServesAllWaiters(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		each(200, func(int) { w.expect(pod, "x", oneTrip) })
		w.expect(w.token("api", "two"), "x", oneTrip)
		if one, all := len(w.calls("one", ever)), len(w.calls("", ever)); one != 1 || all != 2 {
			t.Errorf("%d calls for the first pod and %d in all, want 1 and 2", one, all)
		}
	})
}

func TestACallOutlivesItsClient(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		w.with(func(f *facts) { f.latency = 3 * time.Second })
		pod := w.token("api", "one")
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if a := w.askFrom(ctx, pod, "10.0.0.1"); a.is != "" || a.took != 100*time.Millisecond {
			t.Errorf("a client that quit got %+v", a)
		}
		w.expect(pod, "x", 2900*time.Millisecond)
		if calls := len(w.calls("", ever)); calls != 1 {
			t.Errorf("%d calls, want 1", calls)
		}
	})
}

func TestAnOutageKeepsCredentialsUntilTheyExpire(t *testing.T) {
	for _, cause := range []report.Cause{report.UpstreamUnavailable, report.Throttled, report.NodeCredentials} {
		inWorld(t, defaults(), func(t *testing.T, w *world) {
			w.settled("api", "x")
			first := w.expect(w.token("api", "one"), "x", oneTrip)
			w.with(func(f *facts) { f.outage = cause })
			time.Sleep(6*time.Hour - time.Minute)
			rotated := w.token("api", "one")
			if w.expect(rotated, "x", atOnce).key != first.key {
				t.Error("a rotated token got other credentials")
			}
			if warnings := w.logged("cannot renew"); warnings != 1 {
				t.Errorf("%d warnings, want 1", warnings)
			}
			time.Sleep(time.Minute)
			w.expect(rotated, "503 "+string(cause), 10*time.Second)
			w.with(func(f *facts) { f.outage = "" })
			w.expect(rotated, "x", 6*time.Second)
		})
	}
}

func TestADenialDropsCredentials(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		w.expect(pod, "x", oneTrip)
		w.with(func(f *facts) { f.outage = report.TrustRefused })
		time.Sleep(3*time.Hour + time.Second)
		w.expect(pod, "403 TrustRefused", oneTrip)
		w.expect(w.token("api", "two"), "403 TrustRefused", oneTrip)
	})
}

func TestRenewalKeepsLifeInHand(t *testing.T) {
	for lifetime, least := range map[time.Duration]time.Duration{
		6 * time.Hour: 3 * time.Hour, 59 * time.Minute: 20 * time.Minute, 15 * time.Minute: 7 * time.Minute,
	} {
		inWorld(t, defaults(), func(t *testing.T, w *world) {
			w.settled("api", "x")
			w.with(func(f *facts) { f.lifetime = lifetime })
			pod := w.token("api", "one")
			w.expect(pod, "x", oneTrip)
			for range 12 * 60 {
				time.Sleep(time.Minute)
				if left := time.Until(w.expect(pod, "x", atOnce).expires); left < least-time.Second {
					t.Fatalf("credentials of %s were served with %s left", lifetime, left)
				}
			}
		})
	}
}

func TestRenewalsSpreadOutAndStopWithTheToken(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		each(500, func(i int) { w.expect(w.token("api", fmt.Sprint("pod-", i)), "x", oneTrip) })
		began := time.Now()
		time.Sleep(48 * time.Hour)
		calls := w.calls("", began)
		if len(calls) < 7*500 || calls[len(calls)-1].Sub(began) > 24*time.Hour {
			t.Fatalf("%d renewals, the last after %s", len(calls), calls[len(calls)-1].Sub(began))
		}
		for i, at := range calls {
			if inAMinute, _ := slices.BinarySearchFunc(calls[i:], at.Add(time.Minute), time.Time.Compare); inAMinute > 50 {
				t.Fatalf("%d renewals in one minute", inAMinute)
			}
		}
		w.Sweep(func(token.Pod) *fault.Error { return nil })
		if w.Report("uid-pod-0") != nil || len(w.facts.tracked) > 0 || w.logged("WARN")+w.logged("ERROR") > 0 {
			t.Error("expired pods left an entry, a tracked account or a warning")
		}
	})
}

func TestADroppedPodLeavesNothing(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		served, held, gone := w.token("api", "one"), w.token("none", "two"), fault.New(report.PodGone, association.Account{}, "")
		w.expect(served, "x", oneTrip)
		time.AfterFunc(time.Second, func() { w.Sweep(func(token.Pod) *fault.Error { return gone }) })
		w.expect(held, "403 PodGone", time.Second)
		dropped := time.Now().Add(time.Nanosecond)
		time.Sleep(24 * time.Hour)
		if w.Known(served.Raw) != nil || w.Cached() > 0 || len(w.facts.tracked) > 0 || len(w.calls("", dropped)) > 0 {
			t.Error("a dropped pod left a token, credentials, a tracked account or a renewal")
		}
		if w.logged(`"cause":"NoAssociation"`) != 1 {
			t.Error("the pod that ended while it waited has no record of why")
		}
	})
}

func TestAClockStepNeitherExpiresNorRevivesCredentials(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		w.expect(pod, "x", oneTrip)
		w.with(func(f *facts) { f.outage, f.wallStep = report.UpstreamUnavailable, 8*time.Hour })
		w.expect(pod, "x", atOnce)
		w.with(func(f *facts) { f.wallStep = -8 * time.Hour })
		time.Sleep(6 * time.Hour)
		w.expect(pod, "503 UpstreamUnavailable", 10*time.Second)
	})
}

func TestCachingOff(t *testing.T) {
	config := defaults()
	config.Policy.Retention = 0
	inWorld(t, config, func(t *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		for range 3 {
			w.expect(pod, "x", oneTrip)
		}
		time.Sleep(12 * time.Hour)
		if calls := len(w.calls("", ever)); calls != 3 {
			t.Errorf("%d calls for 3 requests", calls)
		}
	})
}

func TestAFullCacheEvictsThePodThatAskedLongestAgo(t *testing.T) {
	config := defaults()
	config.MaxPods = 2
	inWorld(t, config, func(t *testing.T, w *world) {
		w.settled("api", "x")
		busy, idle := w.token("api", "busy"), w.token("api", "idle")
		w.expect(busy, "x", oneTrip)
		w.expect(idle, "x", oneTrip)
		w.expect(busy, "x", atOnce)
		w.expect(w.token("api", "new"), "x", oneTrip)
		w.expect(busy, "x", atOnce)
		if w.Known(idle.Raw) != nil {
			t.Error("the idle pod is still cached")
		}
	})
}
