package lookup_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// TestRacesBesideAStorm plays 100 races in 20 s beside 100 ordinary pods a second, with a mirror that wants every call.
func TestRacesBesideAStorm(t *testing.T) {
	for name, c := range map[string]struct {
		associations, replicas, namespaces int
		quota                              rate.Limit
		oldAccounts, unmirrored            bool
		// overloaded allows ordinary pods to time out.
		overloaded bool
	}{
		"none":                             {replicas: 1, namespaces: 40},
		"one namespace":                    {associations: 300, replicas: 1, namespaces: 1, oldAccounts: true},
		"300":                              {associations: 300, replicas: 2, namespaces: 40, oldAccounts: true},
		"1,000":                            {associations: 1000, replicas: 2, namespaces: 40, oldAccounts: true},
		"300 under a quota":                {associations: 300, replicas: 2, namespaces: 40, quota: 10, oldAccounts: true},
		"600 under a quota":                {associations: 600, replicas: 2, namespaces: 40, quota: 10, overloaded: true},
		"5,000":                            {associations: 4900, replicas: 2, namespaces: 40, overloaded: true},
		"5,000 before the mirror has them": {associations: 4900, replicas: 2, namespaces: 40, unmirrored: true, overloaded: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e, random := newEKS(c.associations), rand.New(rand.NewPCG(1, 2))
				if e.unmirrored = c.unmirrored; c.quota > 0 {
					e.quota = rate.NewLimiter(c.quota, int(c.quota))
				}
				replicas := make([]replica, c.replicas)
				for i := range replicas {
					replicas[i] = e.replica(t)
				}
				draws := random.Perm(2000)
				var ordinary, races tally
				var running sync.WaitGroup
				running.Go(func() {
					every(len(draws), 10*time.Millisecond, func(i int) {
						ordinary.add(replicas[i%c.replicas].ask(account(draws[i]%c.namespaces, "plain"), false))
					})
				})
				mirroring, stop := context.WithTimeout(t.Context(), 20*time.Second)
				defer stop()
				mirrored := 0
				running.Go(func() {
					for ; mirroring.Err() == nil; mirrored++ {
						_ = replicas[0].Do(mirroring, func() error {
							_, err := e.List(mirroring, names.Scope(account(0, "mirror")), "")
							return err
						})
					}
				})
				every(100, 200*time.Millisecond, func(i int) {
					races.add(replicas[i%c.replicas].ask(e.create(account(draws[i]%c.namespaces, fmt.Sprint("race-", i))), !c.oldAccounts))
				})
				running.Wait()
				calls := e.takeCalls()
				t.Logf("races %v within %s; ordinary pods %v within %s; %d calls, %d of them the mirror's",
					races.outcomes, races.longest, ordinary.outcomes, ordinary.longest, len(calls), mirrored)
				if races.outcomes[lookup.Found] != 100 || !c.overloaded && ordinary.outcomes[lookup.Absent] != len(draws) || ordinary.longest > timeout || mirrored < 8 {
					t.Fail()
				}
				for i := 0; i+c.replicas*callsPerSecond < len(calls); i++ {
					if calls[i+c.replicas*callsPerSecond].at.Sub(calls[i].at) < time.Second {
						t.Fatalf("more than %d calls of a replica in a second", callsPerSecond)
					}
				}
			})
		})
	}
}

func TestAnEarlierCallIsNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEKS(0)
		r, web := e.replica(t), account(0, "web")
		early := r.Ask(lookup.Question{Account: web, Deadline: time.Now().Add(timeout)})
		time.Sleep(latency / 2)
		e.create(web)
		if outcome, _ := r.ask(web, false); outcome != lookup.Found || early.Wait(t.Context()) != lookup.Absent {
			t.Errorf("after the create: %s; before it: %s", outcome, early.Wait(t.Context()))
		}
		time.Sleep(time.Second)
		go r.ask(web, false)
		time.Sleep(latency / 2)
		e.do(func() { e.accounts = nil })
		if outcome, _ := r.ask(web, false); outcome != lookup.Absent {
			t.Errorf("after the deletion: %s", outcome)
		}
	})
}

func TestTheCheapestQuestionIsAsked(t *testing.T) {
	for name, c := range map[string]struct {
		associations, namespaces, accounts int
		calls                              int
		scope                              names.Scope
	}{
		"one account":                 {4000, 1, 1, 1, names.Scope(account(0, "plain-0"))},
		"one namespace":               {4000, 1, 30, 1, names.Scope{Namespace: "team-0"}},
		"a few namespaces":            {4000, 3, 30, 3, names.Scope{Namespace: "team-0"}},
		"the cluster":                 {300, 20, 20, 3, names.Scope{}},
		"a thousand accounts at once": {1000, 40, 1000, 10, names.Scope{}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEKS(c.associations)
				r := e.replica(t)
				// All questions arrive in the gap after this call.
				r.ask(account(0, "first"), false)
				e.takeCalls()
				var tickets []*lookup.Ticket
				for i := range max(50, c.accounts) {
					a := account(i%c.accounts%c.namespaces, fmt.Sprint("plain-", i%c.accounts))
					tickets = append(tickets, r.Ask(lookup.Question{Account: a, New: true, Deadline: time.Now().Add(timeout)}))
				}
				for _, ticket := range tickets {
					if outcome := ticket.Wait(t.Context()); outcome != lookup.Absent {
						t.Fatal(outcome)
					}
				}
				if calls := e.takeCalls(); len(calls) != c.calls || calls[0].scope != c.scope {
					t.Errorf("%d calls, the first for %v", len(calls), calls[0].scope)
				}
			})
		})
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEKS(0)
		for n := range 5000 {
			e.create(account(0, fmt.Sprint("app-", n)))
		}
		r := e.replica(t)
		var running sync.WaitGroup
		running.Go(func() {
			every(1000, 10*time.Millisecond, func(i int) { r.ask(account(0, fmt.Sprint("flood-", i)), true) })
		})
		var neighbours tally
		every(10, time.Second, func(i int) { neighbours.add(r.ask(e.create(account(1, fmt.Sprint("race-", i))), true)) })
		running.Wait()
		if neighbours.outcomes[lookup.Found] != 10 || neighbours.longest > 300*time.Millisecond {
			t.Errorf("beside a flood of new accounts: %v within %s", neighbours.outcomes, neighbours.longest)
		}
	})
}

func TestBriefFailuresLoseNoRace(t *testing.T) {
	for _, failure := range []error{errThrottled, errAway, errHang} {
		for _, lasts := range []time.Duration{200 * time.Millisecond, 1500 * time.Millisecond} {
			t.Run(fmt.Sprint(failure, " for ", lasts), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					e := newEKS(50)
					r := e.replica(t)
					e.fail(failure)
					time.AfterFunc(lasts, func() { e.fail(nil) })
					var races tally
					every(100, 50*time.Millisecond, func(i int) { races.add(r.ask(e.create(account(i%40, fmt.Sprint("race-", i))), true)) })
					if races.outcomes[lookup.Found] != 100 {
						t.Error(races.outcomes)
					}
				})
			})
		}
	}
}

func TestPodsStopWaitingInAnOutage(t *testing.T) {
	for failure, c := range map[error]struct {
		after   time.Duration
		outcome lookup.Outcome
	}{
		errAway: {3200 * time.Millisecond, lookup.Failed}, errHang: {3200 * time.Millisecond, lookup.Failed},
		errThrottled: {3600 * time.Millisecond, lookup.Failed}, errDenied: {100 * time.Millisecond, lookup.Denied},
	} {
		t.Run(failure.Error(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := newEKS(50)
				r, web := e.replica(t), e.create(account(0, "web"))
				e.fail(failure)
				var late tally
				began := time.Now()
				every(600, 50*time.Millisecond, func(int) {
					if isLate := time.Since(began) > c.after; isLate {
						late.add(r.ask(web, true))
					} else {
						r.ask(web, true)
					}
				})
				if calls := len(e.takeCalls()); len(late.outcomes) != 1 || late.outcomes[c.outcome] == 0 || late.longest > 500*time.Millisecond || calls > 80 {
					t.Errorf("in the outage: %v within %s, and %d calls", late.outcomes, late.longest, calls)
				}

				e.fail(nil)
				if err := r.Do(t.Context(), func() error { return nil }); err != nil {
					t.Fatal(err)
				}
				if outcome, _ := r.ask(web, true); outcome != lookup.Found {
					t.Errorf("after a success of the mirror's: %s", outcome)
				}
			})
		})
	}
}

func TestTheFirstPodAfterAnOutageIsAnswered(t *testing.T) {
	for _, quiet := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			e := newEKS(0)
			r, web := e.replica(t), e.create(account(0, "web"))
			e.fail(errDenied)
			r.ask(web, true)
			e.fail(nil)
			time.Sleep(quiet)
			if outcome, _ := r.ask(web, true); outcome != lookup.Found {
				t.Errorf("%s later: %s", quiet, outcome)
			}
		})
	}
}

func TestAQuietClusterWithNoRouteWaitsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEKS(0)
		r := e.replica(t)
		e.fail(errHang)
		r.ask(account(0, "first"), true)
		for range 20 {
			time.Sleep(time.Minute)
			if outcome, took := r.ask(account(0, "web"), true); outcome != lookup.Failed || took > 400*time.Millisecond {
				t.Fatalf("%s after %s", outcome, took)
			}
		}
	})
}

func TestTheMirrorsDenialDoesNotStopLookups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := newEKS(0)
		r := e.replica(t)
		_ = r.Do(t.Context(), func() error { return errDenied })
		if outcome, _ := r.ask(account(0, "web"), true); outcome != lookup.Absent {
			t.Error(outcome)
		}
	})
}
