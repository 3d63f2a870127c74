package mirror

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
	"podcreds.io/podcreds/webhook/notify"
)

// world stands for EKS, the stored objects and the Expected source, so that
// hours pass in synctest's time. test/webhook runs the mirror on the wire.
type world struct {
	mu sync.Mutex
	// Everything below is guarded by mu.
	listing  []lookup.Entry
	roles    map[string]string
	stored   map[kube.Key]association.MirroredSpec
	expected map[association.Account]association.MirroredSpec
	// fail may return an error code for a call. page is 0 except in a full listing.
	fail func(name api, page int) string
	// hidden is left out of every second listing, as if its page had shifted.
	hidden                 association.Account
	listings               int
	inUse                  map[association.Account]bool
	unsettled              bool
	nodes                  int
	calls, writes, deletes int

	storedChanges   notify.Hub[kube.Key]
	expectedChanges notify.Hub[association.Account]
}

func account(n int) association.Account {
	return association.Account{Namespace: "shop", Name: fmt.Sprint("app-", n)}
}

func newWorld(associations int) *world {
	w := &world{
		roles: map[string]string{}, stored: map[kube.Key]association.MirroredSpec{},
		expected: map[association.Account]association.MirroredSpec{}, fail: func(api, int) string { return "" },
	}
	for n := range associations {
		w.create(n, fmt.Sprint("a-", n))
	}
	return w
}

func (w *world) do(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) create(n int, id string) {
	w.do(func() {
		w.listing, w.roles[id] = append(w.listing, lookup.Entry{Account: account(n), ID: id}), "role-"+id
	})
}

func (w *world) remove(n int) {
	w.do(func() {
		w.listing = slices.DeleteFunc(w.listing, func(s lookup.Entry) bool { return s.Account == account(n) })
	})
}

func (w *world) call(name api, page int, answer func()) (err error) {
	time.Sleep(30 * time.Millisecond)
	w.do(func() {
		w.calls++
		if code := w.fail(name, page); code != "" {
			err = &smithy.GenericAPIError{Code: code}
		} else {
			answer()
		}
	})
	return err
}

func (w *world) List(_ context.Context, scope names.Scope, token string) (page lookup.Page, err error) {
	from, _ := strconv.Atoi(token)
	err = w.call(apiList, from/100+1, func() {
		if from == 0 {
			w.listings++
		}
		listing := slices.DeleteFunc(slices.Clone(w.listing), func(e lookup.Entry) bool {
			return !scope.Contains(e.Account) || e.Account == w.hidden && w.listings%2 == 0
		})
		page.Entries = listing[min(from, len(listing)):min(from+100, len(listing))]
		if from+100 < len(listing) {
			page.Next = strconv.Itoa(from + 100)
		}
	})
	return page, err
}

func (*world) Classify(err error) lookup.Failure { return new(eksapi.Client).Classify(err) }

// use gives the first n accounts a pod.
func (w *world) use(n int) {
	inUse := map[association.Account]bool{}
	for i := range n {
		inUse[account(i)] = true
	}
	w.do(func() { w.inUse = inUse })
}

func (w *world) InUse() (inUse map[association.Account]bool) {
	w.do(func() { inUse = w.inUse })
	return inUse
}

func (w *world) NodeCount() (nodes int, known bool) {
	w.do(func() { nodes = w.nodes })
	return nodes, true
}

func (w *world) Describe(_ context.Context, id string) (details eksapi.Details, err error) {
	err = w.call(apiDescribe, 0, func() { details.RoleARN = w.roles[id] })
	return details, err
}

type fakeObjects struct{ *world }

func (fakeObjects) Run(context.Context) {}

func (fakeObjects) Synced() <-chan struct{} {
	synced := make(chan struct{})
	close(synced)
	return synced
}

func (o fakeObjects) Get(key kube.Key) (spec association.MirroredSpec, _ kube.Presence) {
	o.do(func() { spec = o.stored[key] })
	return spec, kube.Present
}

func (o fakeObjects) All(yield func(kube.Key, association.MirroredSpec) bool) {
	o.do(func() { maps.All(o.stored)(yield) })
}

func (o fakeObjects) Put(_ context.Context, spec association.MirroredSpec) error {
	o.do(func() { o.stored[association.MirroredKey(accountOf(spec))] = spec; o.writes++ })
	return nil
}

func (o fakeObjects) Delete(_ context.Context, a association.Account) error {
	o.do(func() { delete(o.stored, association.MirroredKey(a)); o.deletes++ })
	return nil
}

func (o fakeObjects) Changes() *notify.Hub[kube.Key] { return &o.storedChanges }

type fakeExpected struct{ *world }

func (e fakeExpected) Get(a association.Account) (spec association.MirroredSpec, ok bool) {
	e.do(func() { spec = e.expected[a] })
	return spec, time.Now().Before(spec.ExpiresAt)
}

func (e fakeExpected) Accounts() (accounts []association.Account) {
	e.do(func() { accounts = slices.Collect(maps.Keys(e.expected)) })
	return accounts
}

func (e fakeExpected) Changes() *notify.Hub[association.Account] { return &e.expectedChanges }

func (e fakeExpected) Settled() (settled bool) {
	e.do(func() { settled = !e.unsettled })
	return settled
}

// lead runs a mirror with the default interval and rates until stop is called.
func (w *world) lead(t *testing.T) (m *Mirror, stop func()) {
	log := slog.New(slog.DiscardHandler)
	queue := lookup.New(lookup.Config{Source: w, Rate: 10, OnPage: func(p lookup.Progress) { m.Observe(p) }, Log: log})
	m = New(Config{
		EKS: w, Queue: queue, Expected: fakeExpected{w}, Interval: 5 * time.Second, QPS: 10, Metrics: prometheus.NewRegistry(), Log: log,
	})
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { queue.Run(ctx) })
	running.Go(func() { m.Run(ctx, fakeObjects{w}, w) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return m, stop
}

// busy creates a pod every 10 s, until stop is called.
func busy(t *testing.T, m *Mirror) (stop func()) {
	ctx, stop := context.WithCancel(t.Context())
	go func() {
		for m.PodCreated(); pause.For(ctx, 10*time.Second, nil); {
			m.PodCreated()
		}
	}()
	return stop
}

func afterListing(m *Mirror) {
	for before := m.Report().ListedAt; m.Report().ListedAt.Equal(before); {
		time.Sleep(50 * time.Millisecond)
	}
}

func (w *world) spec(n int) association.MirroredSpec {
	spec, _ := fakeObjects{w}.Get(association.MirroredKey(account(n)))
	return spec
}

// cost returns the calls, writes and deletions made during a time.
func (w *world) cost(d time.Duration) (calls, writes, deletes int) {
	w.do(func() { w.calls, w.writes, w.deletes = 0, 0, 0 })
	time.Sleep(d)
	w.do(func() { calls, writes, deletes = w.calls, w.writes, w.deletes })
	return calls, writes, deletes
}

// within fails unless the condition comes true in a limit of synctest's time.
func within(t *testing.T, limit time.Duration, what string, done func() bool) {
	t.Helper()
	start := time.Now()
	for !done() {
		if time.Since(start) > limit {
			t.Fatalf("%s takes more than %s", what, limit)
		}
		time.Sleep(100 * time.Millisecond)
	}
	t.Logf("%s: %s", what, time.Since(start))
}
