package leader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/webhook/lease"
	"podcreds.io/podcreds/webhook/lease/leasetest"
)

// replica reaches the Lease over a link that can fail or hang.
type replica struct {
	*leasetest.Store
	cut, hung, leading atomic.Bool
	stop               func()
}

func (r *replica) Write(ctx context.Context, l *lease.Lease) error {
	if r.hung.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	if r.cut.Load() {
		return errors.New("cut off")
	}
	return r.Store.Write(ctx, l)
}

func start(t *testing.T, store *leasetest.Store, leaders *atomic.Int32, name string) *replica {
	r := &replica{Store: store}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		Run(ctx, Config{
			Lease: r, Identity: name, Log: slog.New(slog.DiscardHandler),
			Report: func() leaderreport.Webhook { return leaderreport.Webhook{Version: name} },
			Lead: func(ctx context.Context) {
				if r.leading.Store(true); leaders.Add(1) > 1 {
					t.Error("two replicas lead")
				}
				<-ctx.Done()
				leaders.Add(-1)
				r.leading.Store(false)
			},
		})
	})
	r.stop = func() { cancel(); running.Wait() }
	t.Cleanup(r.stop)
	return r
}

func TestTakeover(t *testing.T) {
	for name, c := range map[string]struct {
		end    func(*replica)
		within time.Duration
	}{
		"stopped": {func(r *replica) { r.stop() }, tryEvery},
		"cut off": {func(r *replica) { r.cut.Store(true) }, leaseDuration + 2*tryEvery},
		"hung":    {func(r *replica) { r.hung.Store(true) }, leaseDuration + 2*tryEvery},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, leaders := &leasetest.Store{}, &atomic.Int32{}
				first := start(t, store, leaders, "first")
				time.Sleep(time.Second)
				second := start(t, store, leaders, "second")
				if time.Sleep(time.Hour + time.Millisecond); !first.leading.Load() {
					t.Fatal("the first replica does not keep the lead")
				}
				c.end(first)
				time.Sleep(c.within)
				stored, _ := store.Read(t.Context())
				if report, err := leaderreport.Parse(stored.Metadata.Annotations); !second.leading.Load() || err != nil || report.Version != "second" {
					t.Errorf("the Lease is %+v", stored)
				}
			})
		})
	}
}

func TestNeverTwoLeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, leaders, random := &leasetest.Store{}, &atomic.Int32{}, rand.New(rand.NewPCG(1, 0))
		var replicas []*replica
		for i := range 3 {
			replicas = append(replicas, start(t, store, leaders, fmt.Sprint(i)))
		}
		for range 2000 {
			r := replicas[random.IntN(len(replicas))]
			r.cut.Store(random.IntN(3) == 0)
			r.hung.Store(random.IntN(3) == 0)
			time.Sleep(time.Duration(random.IntN(8000)) * time.Millisecond)
		}
		if stored, _ := store.Read(t.Context()); stored.Spec.LeaseTransitions < 50 {
			t.Errorf("the lead changed hands only %d times", stored.Spec.LeaseTransitions)
		}
	})
}
