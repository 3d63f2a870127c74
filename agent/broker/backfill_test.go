package broker_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"podcreds.io/podcreds/internal/report"
)

func TestAHeldRequestIsAnsweredOneTripAfterTheEvent(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		// Some of these events come while a try is under way.
		for delay := 60 * time.Millisecond; delay < 2*time.Second; delay += 20 * time.Millisecond {
			name := fmt.Sprint("pod-", delay.Milliseconds())
			time.AfterFunc(delay, func() { w.eksAuthKnows(name, "x"); w.mirror(name, "x") })
			w.expect(w.token(name, name), "x", delay+oneTrip)
		}
		if w.logged("refusal") > 0 {
			t.Error("a back-fill within one hold was recorded as a refusal")
		}
	})
}

func TestBackfillNeedsNoWatcher(t *testing.T) {
	for _, lagging := range []report.Cause{"", report.TrustRefused, report.RequestRejected} {
		inWorld(t, defaults(), func(_ *testing.T, w *world) {
			w.with(func(f *facts) { f.blind, f.outage = true, lagging })
			time.AfterFunc(5*time.Second, func() { w.with(func(f *facts) { f.roles["api"], f.outage = "x", "" }) })
			w.expect(w.token("api", "one"), "x", 6*time.Second+2*oneTrip)
		})
	}
}

func TestTheWindowClosesAndTheBudgetHolds(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		pod, began := w.token("api", "one"), time.Now()
		w.expect(pod, "503 NoAssociation", 10*time.Second)
		if calls := len(w.calls("", began)) - len(w.calls("", began.Add(5*time.Second))); calls > 25 {
			t.Errorf("%d calls in the first 5 s", calls)
		}
		w.expect(pod, "503 NoAssociation", 10*time.Second)
		if w.expect(pod, "403 NoAssociation", 11*time.Second); time.Since(began) < 30*time.Second {
			t.Errorf("the window closed after %s", time.Since(began))
		}

		closed := time.Now()
		for time.Since(closed) < time.Minute {
			w.expect(pod, "403 NoAssociation", oneTrip)
			time.Sleep(10 * time.Millisecond)
		}
		if calls := len(w.calls("", closed)); calls < 10 || calls > 12 {
			t.Errorf("%d calls in a minute after the window", calls)
		}
		time.Sleep(10 * time.Second)
		quiet := time.Now()
		time.Sleep(time.Hour)
		if calls := len(w.calls("", quiet)); calls > 0 {
			t.Errorf("%d calls with no request", calls)
		}
		w.eksAuthKnows("api", "x")
		w.expect(pod, "x", oneTrip)
	})
}

func TestAnEventReopensTheWindowForAsLongAsEKSAuthMayLag(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		pod := w.token("api", "one")
		w.ask(pod)
		time.Sleep(time.Hour)
		w.expect(pod, "403 NoAssociation", oneTrip)
		w.mirror("api", "x")
		time.AfterFunc(85*time.Second, func() { w.eksAuthKnows("api", "x") })
		for range 8 {
			w.expect(pod, "503 NoAssociation", 10*time.Second)
		}
		w.expect(pod, "x", 7*time.Second)
	})
}

func TestRefusedPodsDelayNoOtherAndShareABudget(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.mirror("late", "x")
		time.AfterFunc(5*time.Second, func() { w.eksAuthKnows("late", "x") })
		began := time.Now()
		each(301, func(i int) {
			if i == 0 {
				w.expect(w.token("late", "late"), "x", 6*time.Second+2*oneTrip)
				return
			}
			pod := w.token(fmt.Sprint("none-", i), fmt.Sprint("none-", i))
			for time.Since(began) < 3*time.Minute {
				w.ask(pod)
				time.Sleep(time.Second)
			}
		})
		// One first try each, the window's lane for a minute at most, and then the refused lane.
		if calls := len(w.calls("none", began)); calls > 300+(30+60*10)+(10+150*2) {
			t.Errorf("%d calls", calls)
		}
		if calls := len(w.calls("none", began.Add(2*time.Minute))); calls > 61*2 {
			t.Errorf("%d calls in the third minute", calls)
		}
	})
}

func TestThrottledPodsAreAllServedAndCachedOnesNeverNotice(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		cached := w.token("api", "cached")
		w.expect(cached, "x", oneTrip)
		w.with(func(f *facts) { f.perSecond = 20 })
		began := time.Now()
		each(300, func(i int) {
			for pod := w.token("api", fmt.Sprint("pod-", i)); w.ask(pod).is != "x" && time.Since(began) < time.Minute; {
				w.expect(cached, "x", atOnce)
			}
		})
		if took := time.Since(began); took > 30*time.Second {
			t.Errorf("300 pods at 20 a second took %s", took)
		}
	})
}

func TestHeldRequestsAreLimitedPerPod(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		pod := w.token("api", "one")
		var refused atomic.Int32
		each(300, func(int) {
			if a := w.ask(pod); a.is == "503 TooManyRequests" && a.took == 0 {
				refused.Add(1)
			}
		})
		if refused.Load() != 300-256 || w.Held() != 0 {
			t.Errorf("%d refused and %d still held", refused.Load(), w.Held())
		}
	})
}

func TestARecheckFindsARefusalCuredAndTellsWhatThePodHolds(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		w.with(func(f *facts) { f.outage = report.TrustRefused })
		w.expect(pod, "403 TrustRefused", oneTrip)
		if got := w.Recheck(t.Context(), "uid-one"); !got.Rechecked || got.Last.Cause != report.TrustRefused {
			t.Errorf("before the cure: %+v", got)
		}
		w.with(func(f *facts) { f.outage = "" })
		if got := w.Recheck(t.Context(), "uid-one"); got.Credentials == nil || got.Delivered != nil {
			t.Errorf("after the cure: %+v", got)
		}
		held := w.expect(pod, "x", atOnce)
		w.eksAuthKnows("api", "y")
		w.mirror("api", "y")
		time.Sleep(time.Second)
		before := time.Now()
		got := w.Recheck(t.Context(), "uid-one")
		if got.Delivered.AccessKeyID != held.key || got.Credentials.Role != rolePrefix+"y" || len(w.calls("", before)) > 0 {
			t.Errorf("after a change: the pod holds %+v, and the agent %+v", got.Delivered, got.Credentials)
		}
	})
}
