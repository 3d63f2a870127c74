package lookup_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// The defaults of the webhook's flags, and the distance to EKS.
const (
	callsPerSecond = 10
	timeout        = 3 * time.Second
	latency        = 50 * time.Millisecond
)

var (
	errThrottled = errors.New("throttled")
	errDenied    = errors.New("denied")
	errAway      = errors.New("away")
	errHang      = errors.New("no answer")
)

// eks answers in synctest's time, with what it held when the call arrived.
type eks struct {
	mu sync.Mutex
	// Everything below is guarded by mu.
	accounts []association.Account
	// unmirrored hides the accounts from the queues' estimates.
	unmirrored bool
	quota      *rate.Limiter
	failure    error
	calls      []call
}

type call struct {
	at    time.Time
	scope names.Scope
}

func account(namespace int, name string) association.Account {
	return association.Account{Namespace: fmt.Sprint("team-", namespace), Name: name}
}

// newEKS spreads associations over 40 namespaces.
func newEKS(associations int) *eks {
	e := &eks{quota: rate.NewLimiter(rate.Inf, 0)}
	for n := range associations {
		e.accounts = append(e.accounts, account(n%40, fmt.Sprint("app-", n)))
	}
	return e
}

func (e *eks) do(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
}

func (e *eks) fail(err error) { e.do(func() { e.failure = err }) }

func (e *eks) create(a association.Account) association.Account {
	e.do(func() { e.accounts = append(e.accounts, a) })
	return a
}

func (e *eks) takeCalls() (calls []call) {
	e.do(func() { calls, e.calls = e.calls, nil })
	return calls
}

func (e *eks) List(ctx context.Context, scope names.Scope, token string) (page lookup.Page, err error) {
	e.do(func() {
		e.calls = append(e.calls, call{time.Now(), scope})
		if err = e.failure; err == nil && !e.quota.Allow() {
			err = errThrottled
		}
		from, _ := strconv.Atoi(token)
		for i := from; i < len(e.accounts) && page.Next == ""; i++ {
			switch {
			case !scope.Contains(e.accounts[i]):
			case len(page.Entries) == lookup.PageSize:
				page.Next = strconv.Itoa(i)
			default:
				page.Entries = append(page.Entries, lookup.Entry{Account: e.accounts[i]})
			}
		}
	})
	if errors.Is(err, errHang) {
		<-ctx.Done()
	}
	time.Sleep(latency)
	return page, err
}

func (*eks) Classify(err error) lookup.Failure {
	return map[error]lookup.Failure{errThrottled: lookup.Throttling, errDenied: lookup.Denial}[err]
}

func (e *eks) known(yield func(association.Account) bool) {
	e.do(func() {
		if !e.unmirrored {
			slices.Values(e.accounts)(yield)
		}
	})
}

// replica is one webhook's queue, with the default settings.
type replica struct{ *lookup.Queue }

func (e *eks) replica(t *testing.T) replica {
	// The time seeds the queue's jitter.
	time.Sleep(time.Millisecond)
	q := lookup.New(lookup.Config{Source: e, Rate: callsPerSecond, Timeout: timeout, Known: e.known, Log: slog.New(slog.DiscardHandler)})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { q.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait() })
	return replica{q}
}

func (r replica) ask(a association.Account, isNew bool) (lookup.Outcome, time.Duration) {
	began := time.Now()
	outcome := r.Ask(lookup.Question{Account: a, New: isNew, Deadline: began.Add(timeout)}).Wait(context.Background())
	return outcome, time.Since(began)
}

// tally is safe for concurrent use.
type tally struct {
	mu       sync.Mutex
	outcomes map[lookup.Outcome]int
	longest  time.Duration
}

func (t *tally) add(outcome lookup.Outcome, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.outcomes == nil {
		t.outcomes = map[lookup.Outcome]int{}
	}
	t.outcomes[outcome]++
	t.longest = max(t.longest, took)
}

// every starts n calls, one each gap, and returns when all have ended.
func every(n int, gap time.Duration, f func(i int)) {
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() { f(i) })
		time.Sleep(gap)
	}
	running.Wait()
}
