package mirror

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/internal/association"
)

// TestTimesToShow makes each change just after the mirror has looked, which is the worst moment.
func TestTimesToShow(t *testing.T) {
	for size, limit := range map[int]struct{ list, update time.Duration }{
		50:   {6 * time.Second, 16 * time.Second},
		5000: {12 * time.Second, 17 * time.Minute},
	} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(size - 1)
				m, _ := w.lead(t)
				afterListing := func() {
					for before := m.Report().ListedAt; m.Report().ListedAt.Equal(before); {
						time.Sleep(10 * time.Millisecond)
					}
				}
				afterListing()
				w.create(size, "new")
				// At 5,000 the first objects are still being written.
				within(t, time.Minute, "first fill", func() bool { return w.spec(0).Origin != "" && w.spec(size).RoleARN == "role-new" })
				afterListing()
				w.remove(size)
				within(t, limit.list, "delete", func() bool { return w.spec(size).Origin == "" })
				afterListing()
				w.create(size, "newer")
				within(t, limit.list, "create", func() bool { return w.spec(size).RoleARN == "role-newer" })
				w.do(func() { w.roles["newer"] = "changed" })
				within(t, limit.update, "update", func() bool { return w.spec(size).RoleARN == "changed" })

				calls, writes, deletes := w.cost(time.Minute)
				t.Logf("at rest: %.1f calls a second", float64(calls)/60)
				if calls > 601 || writes+deletes > 0 {
					t.Errorf("a minute at rest takes %d calls, %d writes and %d deletions", calls, writes, deletes)
				}
			})
		})
	}
}

func TestFaultsRemoveNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(250)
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
		within(t, 6*time.Second, "a deleted object", func() bool { return w.spec(0).RoleARN == "role-a-0" })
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
		within(t, 6*time.Second, "EKS takes over", func() bool { return w.spec(0).Origin == association.EKS })
		within(t, association.ExpectedFor+6*time.Second, "the other lapses", func() bool { return w.spec(1).Origin == "" })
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
		if _, writes, _ := w.cost(recountEvery); writes < 2500 {
			t.Errorf("%d writes after the cluster shrank", writes)
		}
	})
}
