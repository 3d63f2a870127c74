package broker_test

import (
	"fmt"
	"testing"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

func TestCredentialsStayStaleThroughAnOutageAndARestart(t *testing.T) {
	update := func(change func(*association.Association)) func(*world) {
		return func(w *world) {
			w.announce("api", func(set *association.Set) {
				set.Mirrored.ChangedAt, set.Mirrored.Modified = time.Now().UTC(), true
				change(&set.Mirrored)
			})
		}
	}
	for name, c := range map[string]struct {
		change func(*world)
		// then is what EKS Auth gives once it is back, and want is the pod's answer.
		then, want string
	}{
		"deleted":     {func(w *world) { w.mirror("api", "") }, "", "403 NoAssociation"},
		"role":        {func(w *world) { w.mirror("api", "y") }, "y", "y"},
		"policy":      {update(func(*association.Association) {}), "x", "x"},
		"target role": {update(func(a *association.Association) { a.Spec.TargetRoleARN = rolePrefix + "target" }), "target", "target"},
		"first role of a chain": {update(func(a *association.Association) {
			a.Spec = association.Spec{RoleARN: rolePrefix + "other", TargetRoleARN: a.Spec.RoleARN}
		}), "x", "x"},
		"deleted, and its ACK object remains": {func(w *world) {
			w.announce("api", func(set *association.Set) { set.Mirrored = newAssociation(association.Expected, "x") })
		}, "", "403 NoAssociation"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, defaults(), func(_ *testing.T, w *world) {
				w.dir = w.t.TempDir()
				w.restart()
				w.settled("api", "x")
				pod := w.token("api", "one")
				w.expectLife(pod, "x", long)
				w.with(func(f *facts) { f.outage = report.UpstreamUnavailable })
				c.change(w)
				w.expectLife(pod, "x", short)
				time.Sleep(time.Hour)
				w.expectLife(pod, "x", short)
				w.with(func(f *facts) { f.blind = true })
				w.restart()
				w.expectLife(pod, "x", short)

				w.with(func(f *facts) { f.outage, f.roles["api"] = "", c.then })
				time.Sleep(time.Minute)
				if w.expect(pod, c.want, oneTrip); c.then != "" {
					w.expectLife(pod, c.want, long)
				}
			})
		})
	}
}

func TestAnUpdateThatNoAnswerShowsIsStaleUntilEKSAuthMustHaveIt(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		pod := w.token("api", "one")
		w.expectLife(pod, "x", long)
		time.Sleep(time.Second)
		changed := time.Now()
		w.mirror("api", "x")
		time.Sleep(89 * time.Second)
		w.expectLife(pod, "x", short)
		w.expectLife(w.token("api", "new"), "x", short)
		time.Sleep(2 * time.Second)
		w.expectLife(pod, "x", long)
		time.Sleep(time.Hour)
		if calls := w.calls("one", changed); len(calls) != 2 || calls[1].Sub(changed) != 90*time.Second {
			t.Errorf("calls at %v after a change at %v", calls, changed)
		}
	})
}

func TestTheMirrorsCRDGoingCausesNoStorm(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		w.settled("api", "x")
		each(110, func(i int) { w.expect(w.token("api", fmt.Sprint("pod-", i)), "x", oneTrip) })
		time.Sleep(time.Second)
		deleted := time.Now()
		// The API server deletes the objects first, and then the collection.
		w.mirror("api", "")
		time.Sleep(time.Second)
		w.with(func(f *facts) { f.blind = true })
		w.Changed(association.Account{Namespace: "shop", Name: "api"})
		time.Sleep(time.Hour)
		if calls := len(w.calls("", deleted)); calls > 2*110 {
			t.Errorf("%d calls for 110 pods", calls)
		}
		w.expectLife(w.token("api", "pod-0"), "x", long)
	})
}

func TestADeclaredRoleIsRenewedWhileAssociationsCannotBeRead(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.dir = w.t.TempDir()
		w.restart()
		w.declare("api", "x")
		pod := w.token("api", "one")
		w.expect(pod, "x", 2*oneTrip)
		w.with(func(f *facts) { f.blind = true })
		w.restart()
		time.Sleep(10 * time.Hour)
		w.expectLife(pod, "x", long)

		w.declare("api", "")
		w.with(func(f *facts) { f.blind, f.outage = false, report.UpstreamUnavailable })
		w.Sweep(func(token.Pod) *fault.Error { return nil })
		w.expect(pod, "503 UpstreamUnavailable", 10*time.Second)
	})
}
