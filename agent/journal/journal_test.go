package journal_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

// apiServer records Events as "pod reason", and is away until a time.
type apiServer struct {
	awayUntil time.Time

	mu     sync.Mutex
	events []string
}

func (a *apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	var event struct {
		InvolvedObject struct{ Name string }
		Reason         string
	}
	if err := json.NewDecoder(r.Body).Decode(&event); err != nil || time.Now().Before(a.awayUntil) {
		return nil, errors.New("connection refused")
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.events = append(a.events, event.InvolvedObject.Name+" "+event.Reason)
	return &http.Response{StatusCode: http.StatusCreated, Body: http.NoBody}, nil
}

func (a *apiServer) after(d time.Duration) []string {
	time.Sleep(d)
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.events)
}

func start(t *testing.T, api *apiServer) *journal.Journal {
	t.Helper()
	client, err := kube.NewClient(&rest.Config{Host: "http://api.invalid", Transport: api, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	j := journal.New(slog.New(slog.DiscardHandler), client, "node")
	go j.Run(t.Context())
	return j
}

func pod(name string) token.Pod {
	return token.Pod{Account: association.Account{Namespace: "shop", Name: "api"}, Name: name, UID: name}
}

func TestANewRefusalPassesTheBacklogOfAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &apiServer{}
		j := start(t, api)
		for i := range 110 {
			j.Refused(pod(fmt.Sprint("old-", i)), "", fault.New(report.UpstreamUnavailable, association.Account{}, ""))
		}
		if written := len(api.after(10 * time.Second)); written > 37 {
			t.Errorf("%d Events in 10 s", written)
		}
		for i := range 110 {
			j.Issued(pod(fmt.Sprint("old-", i)), &exchange.Credentials{}, false)
		}
		time.Sleep(time.Second)
		j.Refused(pod("new"), "", fault.New(report.NoAssociation, association.Account{}, ""))
		if !slices.Contains(api.after(2*time.Second), "new NoAssociation") {
			t.Error("the new pod's Event is still waiting")
		}
		if written := len(api.after(time.Hour)); written > 37+110+1 {
			t.Errorf("%d Events, so warnings were written after their pods had recovered", written)
		}
	})
}

func TestAnEventIsWrittenOnceWhenTheAPIServerReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &apiServer{awayUntil: time.Now().Add(time.Minute)}
		j := start(t, api)
		for range 100 {
			j.Refused(pod("app"), "", fault.New(report.NoAssociation, association.Account{}, ""))
			time.Sleep(5 * time.Second)
		}
		if events := api.after(0); !slices.Equal(events, []string{"app NoAssociation"}) {
			t.Errorf("the Events are %q", events)
		}
	})
}
