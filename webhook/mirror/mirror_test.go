package mirror

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/lookup"
)

// TestTimesToShow makes each change just after the mirror has looked, which is the worst moment. 50 associations are in use.
func TestTimesToShow(t *testing.T) {
	type limits struct {
		create, update, remove time.Duration
		calls                  int
	}
	for size, c := range map[int]struct{ busy, atRest limits }{
		200:  {limits{6 * time.Second, 20 * time.Second, 7 * time.Second, 230}, limits{31 * time.Second, 3 * time.Minute, 32 * time.Second, 30}},
		5000: {limits{11 * time.Second, 30 * time.Second, 20 * time.Second, 500}, limits{61 * time.Second, 3 * time.Minute, 68 * time.Second, 120}},
	} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(size - 1)
				w.use(50)
				for _, e := range w.listing {
					w.stored[association.MirroredKey(e.Account)] = association.MirroredSpec{
						Namespace: "shop", ServiceAccount: e.Account.Name, Origin: association.EKS, AssociationID: e.ID, RoleARN: w.roles[e.ID],
					}
				}
				m, _ := w.lead(t)
				play := func(mode string, limit limits) {
					afterListing(m)
					w.create(size, mode)
					within(t, limit.create, mode+": create", func() bool { return w.spec(size).RoleARN == "role-"+mode })
					afterListing(m)
					w.remove(size)
					within(t, limit.remove, mode+": delete", func() bool { return w.spec(size).Origin == "" })
					for _, role := range []string{"first", mode} {
						w.do(func() { w.roles["a-7"] = role })
						within(t, limit.update, mode+": update", func() bool { return w.spec(7).RoleARN == role })
					}
					calls, writes, deletes := w.cost(3 * time.Minute)
					if t.Logf("%s: %d calls a minute", mode, calls/3); calls > 3*limit.calls || writes+deletes > 0 {
						t.Errorf("%s: %d writes and %d deletions with no change", mode, writes, deletes)
					}
				}
				rest := busy(t, m)
				play("busy", c.busy)
				rest()
				time.Sleep(restAfter)
				play("at rest", c.atRest)
			})
		})
	}
}

func TestUnusedAssociationsHaveTheirTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(200)
		w.use(50)
		w.lead(t)
		time.Sleep(unusedEvery + 5*time.Minute)
		for _, role := range []string{"first", "second"} {
			w.do(func() { w.roles["a-7"], w.roles["a-199"] = role, role })
			within(t, 3*time.Minute, "an update in use", func() bool { return w.spec(7).RoleARN == role })
		}
		w.use(199)
		if calls, _, _ := w.cost(10 * time.Minute); calls > 300 {
			t.Errorf("%d calls in 10 minutes with nearly all in use", calls)
		}
		if w.spec(199).RoleARN != "second" {
			t.Error("the unused association was never described")
		}
	})
}

func TestAMassDeletionTakesTwoListings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(5000)
		m, _ := w.lead(t)
		defer busy(t, m)()
		time.Sleep(90 * time.Second)
		afterListing(m)
		var before int
		w.do(func() { w.listing, before = w.listing[1000:], w.listings })
		within(t, 30*time.Second, "the removal", func() bool { return m.Report().Associations == 4000 })
		w.do(func() {
			if w.listings-before != 2 {
				t.Errorf("it took %d listings", w.listings-before)
			}
		})
		within(t, 15*time.Second, "the writes", func() (done bool) { w.do(func() { done = len(w.stored) == 4000 }); return done })
	})
}

func TestWhatEndsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(3)
		m, _ := w.lead(t)
		rest := func() { time.Sleep(2 * restAfter); afterListing(m); time.Sleep(5 * time.Second) }
		rest()
		w.create(3, "new")
		created := time.Now()
		if m.Confirms(account(0), created) {
			t.Error("an association is confirmed with no listing")
		}
		m.PodCreated()
		within(t, time.Second, "a listing after a new pod", func() bool { return w.spec(3).RoleARN == "role-new" })
		if !m.Confirms(account(0), created.Add(-time.Millisecond)) {
			t.Error("the listing confirms nothing")
		}

		rest()
		w.do(func() { w.roles["a-1"] = "changed" })
		w.expectedChanges.Publish(account(1))
		within(t, time.Second, "a change through ACK", func() bool { return w.spec(1).RoleARN == "changed" })
		w.do(func() { w.roles["a-1"] = "later" })
		within(t, recheckAfter+time.Second, "one that reaches EKS later", func() bool { return w.spec(1).RoleARN == "later" })
	})
}

func TestListingsForPodsServeTheMirror(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(3)
		m, _ := w.lead(t)
		time.Sleep(2 * time.Second)
		w.remove(0)
		w.create(3, "new")
		for range 20 {
			var tickets []*lookup.Ticket
			for _, namespace := range []string{"a", "b", "c"} {
				tickets = append(tickets, m.config.Queue.Ask(lookup.Question{
					Account: association.Account{Namespace: namespace, Name: "plain"}, Deadline: time.Now().Add(time.Second),
				}))
			}
			for _, ticket := range tickets {
				ticket.Wait(t.Context())
			}
		}
		if w.spec(0).Origin != "" || w.spec(3).RoleARN != "role-new" {
			t.Errorf("before the mirror's next listing: %+v, %+v", w.spec(0), w.spec(3))
		}
	})
}

func TestFaultsRemoveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(250)
		w.use(50)
		m, stop := w.lead(t)
		time.Sleep(2 * time.Minute)
		quiet := func(fault string) {
			t.Helper()
			if calls, writes, deletes := w.cost(2 * time.Minute); calls > 1201 || writes+deletes > 0 {
				t.Errorf("%s: %d calls, %d writes, %d deletions", fault, calls, writes, deletes)
			}
		}
		for _, code := range []string{"ThrottlingException", "ResourceNotFoundException", "AccessDeniedException"} {
			w.do(func() { w.fail = func(api, int) string { return code } })
			quiet(code)
			if r := m.Report(); r.Error == "" || r.PermissionMissing != (code == "AccessDeniedException") || m.age() < 120 {
				t.Errorf("%s: %+v at age %.0f", code, r, m.age())
			}
		}
		w.do(func() { w.fail = func(_ api, page int) string { return map[int]string{2: "ServerException"}[page] } })
		quiet("page 2 fails")
		stop()
		m, _ = w.lead(t)
		quiet("a new leader, while page 2 fails")
		w.do(func() { w.fail, w.hidden = func(api, int) string { return "" }, account(100) })
		quiet("shifting pages hide one")
		if r := m.Report(); r.Error != "" || r.PermissionMissing {
			t.Errorf("after the faults: %+v", r)
		}

		time.Sleep(restAfter)
		tries := 0
		w.do(func() {
			w.fail = func(api, int) string { tries++; return map[int]string{0: "ThrottlingException"}[tries%3] }
		})
		w.remove(7)
		within(t, time.Minute, "a delete while a third of calls are throttled", func() bool { return w.spec(7).Origin == "" })
	})
}

func TestListWithoutDescribe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(3)
		w.fail = func(name api, _ int) string { return map[api]string{apiDescribe: "AccessDeniedException"}[name] }
		m, _ := w.lead(t)
		within(t, 2*time.Second, "an association with no role", func() bool { return w.spec(2).Origin == association.EKS })
		if !m.Report().PermissionMissing {
			t.Error("the missing permission is not reported")
		}
	})
}

func TestStoredObjectsAreRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(3)
		w.lead(t)
		if _, writes, _ := w.cost(time.Minute); writes != 3 {
			t.Errorf("%d writes for 3 associations", writes)
		}
		w.do(func() { delete(w.stored, association.MirroredKey(account(0))) })
		w.storedChanges.Publish(association.MirroredKey(account(0)))
		within(t, time.Second, "a deleted object", func() bool { return w.spec(0).RoleARN == "role-a-0" })
		w.remove(1)
		w.create(1, "again")
		if _, _, deletes := w.cost(time.Minute); deletes > 0 || w.spec(1).RoleARN != "role-again" {
			t.Errorf("a recreated association: %d deletions, %+v", deletes, w.spec(1))
		}
	})
}

func TestExpectedComesAndGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(0)
		announce := func() {
			for n := range 2 {
				w.expected[account(n)] = association.MirroredSpec{
					Namespace: "shop", ServiceAccount: account(n).Name, Origin: association.Expected, ExpiresAt: time.Now().Add(association.ExpectedFor),
				}
			}
		}
		announce()
		_, stop := w.lead(t)
		within(t, time.Second, "Expected", func() bool { return w.spec(0).Origin == association.Expected })
		stop()
		w.do(func() { clear(w.expected); w.unsettled = true })
		w.lead(t)
		if _, _, deletes := w.cost(time.Minute); deletes > 0 {
			t.Error("a leader that has not read the sources removed their objects")
		}
		w.do(func() { announce(); w.unsettled = false })
		w.create(0, "real")
		w.expectedChanges.Publish(account(0))
		within(t, 6*time.Second, "EKS takes over", func() bool { return w.spec(0).Origin == association.EKS })
		within(t, association.ExpectedFor+compareEvery+time.Second, "the other lapses", func() bool { return w.spec(1).Origin == "" })
	})
}

func TestWritesFollowTheClustersSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(3000)
		w.nodes = 5000
		w.lead(t)
		if _, writes, _ := w.cost(30 * time.Second); writes > 310 {
			t.Errorf("%d writes in 30 s to 5,000 nodes", writes)
		}
		w.create(3000, "new")
		within(t, 10*time.Second, "a create during the first fill", func() bool { return w.spec(3000).RoleARN == "role-new" })
		w.do(func() { w.nodes = 500 })
		if _, writes, _ := w.cost(recountEvery); writes < 2000 {
			t.Errorf("%d writes after the cluster shrank", writes)
		}
	})
}
