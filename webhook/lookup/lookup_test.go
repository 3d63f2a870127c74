package lookup

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/internal/kube"
)

// service answers as of the moment that a call arrives.
type service struct {
	*Lookup[string]
	latency        time.Duration
	has            sync.Map
	down           atomic.Bool
	calls, tripped atomic.Int64
}

func newService(latency time.Duration) *service {
	s := &service{latency: latency}
	s.Lookup = New(Config[string]{Rate: 20, Fetch: s.fetch, Count: func(Outcome) {}, Tripped: func(error) { s.tripped.Add(1) }})
	return s
}

func (s *service) fetch(ctx context.Context, key kube.Key) (string, bool, error) {
	s.calls.Add(1)
	_, found := s.has.Load(key.Name)
	select {
	case <-time.After(s.latency):
	case <-ctx.Done():
		return "", false, ctx.Err()
	}
	if s.down.Load() {
		return "", false, errors.New("down")
	}
	return key.Name, found, nil
}

func (s *service) ask(namespace, name string) Outcome {
	_, outcome := s.Get(context.Background(), kube.Key{Namespace: namespace, Name: name}, time.Now().Add(time.Second))
	return outcome
}

func (s *service) expect(t *testing.T, namespace, name string, want Outcome) {
	t.Helper()
	if got := s.ask(namespace, name); got != want {
		t.Errorf("%s/%s: %s, want %s", namespace, name, got, want)
	}
}

func TestWaitersShareCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(50 * time.Millisecond)
		var askers sync.WaitGroup
		for range 200 {
			askers.Go(func() { s.expect(t, "shop", "web", Absent) })
		}
		askers.Wait()
		if calls := s.calls.Load(); calls > 2 {
			t.Errorf("%d calls", calls)
		}
	})
}

func TestAnOlderCallCannotSayAbsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(50 * time.Millisecond)
		go s.expect(t, "shop", "web", Absent)
		time.Sleep(10 * time.Millisecond)
		s.has.Store("web", true)
		s.expect(t, "shop", "web", Found)
	})
}

func TestFindingIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(10 * time.Millisecond)
		var askers sync.WaitGroup
		for i := range 1000 {
			s.has.Store(fmt.Sprint(i), true)
			askers.Go(func() { s.expect(t, "shop", fmt.Sprint(i), Found) })
		}
		askers.Wait()
	})
}

func TestStormsLeaveRoomForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(0)
		s.has.Store("new", true)
		for range 1000 {
			s.ask("replicas", "web")
		}
		s.expect(t, "replicas", "web", Limited)
		s.expect(t, "replicas", "new", Found)

		const seconds = 60
		for i := range seconds * 100 {
			for storm := range 6 {
				s.ask(fmt.Sprint("storm-", storm), fmt.Sprint(i))
			}
			time.Sleep(10 * time.Millisecond)
		}
		if calls := s.calls.Load(); calls > 20*(seconds+burstSeconds)+1 {
			t.Errorf("%d calls", calls)
		}
		s.expect(t, "quiet", "new", Found)

		time.Sleep(time.Minute)
		s.expect(t, "storm-0", "again", Absent)
		if kept := len(s.budget.namespaces); kept != 1 {
			t.Errorf("%d namespaces are remembered", kept)
		}
	})
}

func TestDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, start := newService(time.Hour), time.Now()
		s.expect(t, "shop", "web", Timeout)
		if took := time.Since(start); took != time.Second {
			t.Errorf("took %s", took)
		}
	})
}

func TestBreaker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(10 * time.Millisecond)
		s.down.Store(true)
		for range tripAfter {
			s.expect(t, "shop", "web", Failed)
		}
		s.expect(t, "other", "web", Broken)
		time.Sleep(openFor)
		go s.expect(t, "shop", "web", Failed)
		synctest.Wait()
		s.expect(t, "other", "web", Broken)

		time.Sleep(2 * openFor)
		s.down.Store(false)
		s.expect(t, "shop", "web", Absent)
		s.expect(t, "other", "web", Absent)
		if tripped := s.tripped.Load(); tripped != 1 {
			t.Errorf("reported %d times", tripped)
		}
	})
}
