package relay_test

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/agent/client"
	"podcreds.io/podcreds/agent/relay"
	"podcreds.io/podcreds/internal/podidentity"
)

// upstream is a source whose next answer a test sets. With none it hangs.
type upstream struct {
	next  atomic.Pointer[relay.Result]
	calls atomic.Int32
}

func (u *upstream) answer(status int, body string) {
	u.next.Store(&relay.Result{Answer: client.Answer{Status: status, Body: []byte(body)}, Expires: time.Now().Add(time.Hour)})
}

func (u *upstream) fetch(ctx context.Context) relay.Result {
	u.calls.Add(1)
	if next := u.next.Load(); next != nil {
		return *next
	}
	<-ctx.Done()
	return relay.Result{Answer: client.Answer{Status: http.StatusServiceUnavailable}}
}

type rig struct {
	*upstream
	t     *testing.T
	relay *relay.Relay
	log   strings.Builder
}

func run(t *testing.T, status int, body string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{upstream: &upstream{}, t: t}
		r.answer(status, body)
		r.relay = relay.New("uid", r.fetch, slog.New(slog.NewTextHandler(&r.log, nil)))
		go r.relay.Run(t.Context())
		time.Sleep(time.Second)
		test(r)
	})
}

func (r *rig) expect(header string, status int, body string, after time.Duration) {
	r.t.Helper()
	request, recorder, start := httptest.NewRequest(http.MethodGet, podidentity.Path, nil), httptest.NewRecorder(), time.Now()
	request.Header.Set("Authorization", header)
	r.relay.ServeHTTP(recorder, request)
	if recorder.Code != status || !strings.Contains(recorder.Body.String(), body) || time.Since(start) != after {
		r.t.Errorf("got %d %s after %s, want %d %s after %s", recorder.Code, recorder.Body, time.Since(start), status, body, after)
	}
}

func TestOnlyThePodsHeaderIsServed(t *testing.T) {
	run(t, 200, "secret", func(r *rig) {
		for _, header := range []string{"", "ui", "uid2", "UID"} {
			r.expect(header, 403, "TokenRejected", 0)
		}
		if r.calls.Load() != 1 {
			t.Error("a refused request led to a fetch")
		}
		r.expect("uid\n", 200, "secret", 0)
		if log := r.log.String(); strings.Contains(log, "secret") || !strings.Contains(log, "has credentials") {
			t.Errorf("the log is %q", log)
		}
	})
}

func TestChangesAndRefusalsArriveAtOnce(t *testing.T) {
	run(t, 200, "first", func(r *rig) {
		r.answer(200, "second")
		r.expect("uid", 200, "second", 0)
		time.Sleep(time.Second)
		r.answer(403, "no")
		r.expect("uid", 403, "no", 0)
		// What was taken away does not come back in an outage.
		time.Sleep(time.Second)
		r.answer(503, "away")
		r.expect("uid", 503, "away", 10*time.Second)
	})
}

func TestLastCredentialsCoverAnOutageUntilTheyExpire(t *testing.T) {
	run(t, 200, "good", func(r *rig) {
		r.answer(503, "away")
		r.expect("uid", 200, "good", 0)
		time.Sleep(time.Second)
		r.next.Store(nil)
		r.expect("uid", 200, "good", 500*time.Millisecond)
		time.Sleep(time.Hour)
		r.expect("uid", 503, "", 10*time.Second)
	})
}

func TestExpiredCredentialsAreNeverServed(t *testing.T) {
	run(t, 200, "good", func(r *rig) {
		r.next.Store(nil)
		time.Sleep(time.Hour)
		r.expect("uid", 503, "expired", 10*time.Second)
	})
}

func TestARequestIsHeldUntilTheAgentStarts(t *testing.T) {
	run(t, 503, "away", func(r *rig) {
		time.AfterFunc(2900*time.Millisecond, func() { r.answer(200, "good") })
		r.expect("uid", 200, "good", 3*time.Second)
	})
}

func TestAFloodSharesFetches(t *testing.T) {
	run(t, 200, "good", func(r *rig) {
		var clients sync.WaitGroup
		for range 50 {
			clients.Go(func() {
				for range 100 {
					r.expect("uid", 200, "good", 0)
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		clients.Wait()
		if calls := r.calls.Load(); calls != 5 {
			t.Errorf("%d fetches at the start and in one second", calls)
		}
	})
}

func TestOnlyLoopbackIsAccepted(t *testing.T) {
	for address, valid := range map[string]bool{"127.0.0.1:1": true, "[::1]:1": true, "0.0.0.0:1": false, ":1": false, "10.0.0.1:1": false} {
		if err := (&relay.Config{Address: address}).Validate(); (err == nil) != valid {
			t.Errorf("%s: %v", address, err)
		}
	}
}
