package endpoint_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/endpoint"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/metrics"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/agent/token/tokentest"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/podidentity"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// willing is a cluster and an AWS that say yes to everything.
type willing struct{ broker.Exchanger }

func (willing) Check(context.Context, token.Pod) *fault.Error   { return nil }
func (willing) Get(token.Pod) association.Set                   { return association.Set{} }
func (willing) Fill(context.Context, association.Account) error { return nil }
func (willing) Track(association.Account)                       {}
func (willing) Untrack(association.Account)                     {}
func (willing) MirrorCurrent(context.Context) bool              { return true }

func (willing) EKS(context.Context, *token.Token) (*exchange.Credentials, *fault.Error) {
	return &exchange.Credentials{Origin: association.EKS, SessionToken: strings.Repeat("s", 1200), Lifetime: 6 * time.Hour}, nil
}

// sink is a response writer that costs nothing itself.
type sink struct {
	header http.Header
	status int
}

func (s *sink) Header() http.Header            { return s.header }
func (s *sink) WriteHeader(status int)         { s.status = status }
func (s *sink) Write(body []byte) (int, error) { return len(body), nil }

// cachedRequest returns a function that makes one request for credentials that are in the cache.
func cachedRequest(t testing.TB) func() {
	t.Helper()
	log, signer, meters := slog.New(slog.DiscardHandler), tokentest.NewSigner(t), metrics.New()
	keys, records := token.NewKeys(signer, nil, log), journal.New(log, nil, "")
	b := broker.New(broker.Config{
		Policy: session.Policy{OnEKS: true, Hold: time.Minute, Retention: time.Hour}, MaxPods: 1,
		Exchanger: willing{}, Associations: willing{}, Journal: records, Metrics: meters, Steady: time.Now, Wall: time.Now,
	})
	var group sync.WaitGroup
	group.Go(func() { keys.Run(t.Context()) })
	group.Go(func() { b.Run(t.Context()) })
	t.Cleanup(group.Wait)
	handler := endpoint.New(endpoint.Config{
		Verifier: &token.Verifier{Keys: keys, Audiences: []string{tokentest.Audience}, Now: time.Now},
		Pods:     willing{}, Broker: b, Journal: records, Metrics: meters, Now: time.Now,
	})
	request, w := httptest.NewRequest(http.MethodGet, podidentity.Path, nil), &sink{header: http.Header{}}
	request.Header.Set("Authorization", signer.Sign(t, tokentest.NewClaims("api", "api-1")))
	serve := func() {
		if handler.ServeHTTP(w, request); w.status != http.StatusOK {
			t.Fatalf("status %d", w.status)
		}
	}
	serve()
	return serve
}

func TestACachedRequestKeepsToItsAllocationBudget(t *testing.T) {
	const budget = 12
	if allocations := testing.AllocsPerRun(200, cachedRequest(t)); allocations > budget {
		t.Errorf("%v allocations, and the budget is %d", allocations, budget)
	}
}

func BenchmarkCachedRequest(b *testing.B) {
	serve := cachedRequest(b)
	b.ReportAllocs()
	for b.Loop() {
		serve()
	}
}
