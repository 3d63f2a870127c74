package kube_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/runtime"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/kube/kubetest"
)

func TestMain(m *testing.M) {
	// One of these sleeps until a time on the real clock, which is decades away in a synctest bubble.
	runtime.ErrorHandlers = nil //nolint:reassign // It is meant to be set.
	m.Run()
}

type thing struct {
	Metadata kube.Meta `json:"metadata"`
	Value    string    `json:"value"`
}

func (t thing) Identity() kube.Meta { return t.Metadata }

var things = kube.Resource{Version: "v1", Plural: "things"}

func encode(name, value string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"resourceVersion":"2"},"value":%q}`, name, value)
}

func always(status int) func(*http.Request) int { return func(*http.Request) int { return status } }

// followed is a running cache of a server that starts with a=1, b=2 and c=3.
type followed struct {
	*kube.Cache[string]
	api *kubetest.Server
	t   *testing.T

	mu      sync.Mutex
	changed []string
}

func follow(t *testing.T, listUpTo int64) *followed {
	api, config := kubetest.New(things.Plural)
	for i, name := range []string{"a", "b", "c"} {
		api.Store(name, encode(name, fmt.Sprint(i+1)))
	}
	f := &followed{api: api, t: t}
	f.Cache = kube.NewCache(kube.CacheConfig[thing, string]{
		Client: kubetest.Client(t, config), Query: kube.Query{Resource: things}, Log: slog.New(slog.DiscardHandler), ListUpTo: listUpTo,
		Keep: func(o *thing) (string, bool) { return o.Value, true },
		OnChange: func(key kube.Key) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.changed = append(f.changed, key.Name)
		},
	})
	f.expect("????", "")
	go f.Run(t.Context())
	return f
}

// expect takes the values of a to d, with - for absent and ? for unknown, and the keys reported since the last call.
func (f *followed) expect(values, changed string) {
	f.t.Helper()
	time.Sleep(time.Minute)
	var got strings.Builder
	for _, name := range []string{"a", "b", "c", "d"} {
		value, presence := f.Get(kube.Key{Name: name})
		got.WriteString([]string{kube.Unknown: "?", kube.Absent: "-", kube.Present: value}[presence])
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Sort(f.changed); got.String() != values || strings.Join(f.changed, "") != changed {
		f.t.Errorf("holds %s and reported %v, want %s and %q", &got, f.changed, values, changed)
	}
	f.changed = nil
}

func TestAnOutageKeepsValuesAndAMissingCRDMakesThemUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := follow(t, 0)
		f.expect("123-", "abc")
		f.api.Put("a", encode("a", "1"))
		f.api.Put("b", encode("b", "9"))
		f.api.Put("c", "")
		f.expect("19--", "bc")

		f.api.Refuse(always(http.StatusInternalServerError))
		f.api.Store("a", "")
		if f.expect("19--", ""); f.Stale() != time.Minute || f.Err() == nil {
			t.Errorf("stale for %s, with the error %v", f.Stale(), f.Err())
		}
		f.api.Refuse(always(0))
		if f.expect("-9--", "a"); f.Stale() != 0 {
			t.Error("an open watch is stale")
		}

		f.Track(kube.Key{Name: "d"})
		f.api.Refuse(always(http.StatusNotFound))
		f.expect("????", "bd")
		if err := f.Fill(t.Context(), kube.Key{Name: "d"}); err == nil || f.api.Requests("/things/d") > 0 {
			t.Errorf("a missing collection was read by key: %v", err)
		}
		f.api.Refuse(always(0))
		f.expect("-9--", "bd")
	})
}

func TestALargeCollectionIsReadByKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := follow(t, 2)
		f.expect("????", "")
		for _, name := range []string{"b", "d", "d"} {
			f.Track(kube.Key{Name: name})
			if err := f.Fill(t.Context(), kube.Key{Name: name}); err != nil {
				t.Fatal(err)
			}
		}
		f.api.Put("a", encode("a", "7"))
		if f.expect("?2?-", "bd"); f.api.Requests("/things/") != 2 {
			t.Errorf("%d reads for two keys", f.api.Requests("/things/"))
		}
		f.api.Put("d", encode("d", "4"))
		f.Untrack(kube.Key{Name: "b"})
		f.expect("???4", "d")
	})
}

func TestAReaderFindsAndKeepsTheIdentityThatIsAllowed(t *testing.T) {
	api, config := kubetest.New(things.Plural)
	api.Store("a", encode("a", "1"))
	client := kubetest.Client(t, kube.OrAsNode(config, "one"))
	for _, step := range []struct {
		allowed  string
		requests int
	}{{"", 1}, {"system:node:one", 2}, {"system:node:one", 1}, {"nobody", 2}, {"system:node:one", 1}, {"", 2}, {"", 1}} {
		api.Refuse(func(r *http.Request) int {
			if r.Header.Get("Impersonate-User") != step.allowed {
				return http.StatusForbidden
			}
			return 0
		})
		before := api.Requests("")
		_, err := kube.Get[thing](t.Context(), client, things, kube.Key{Name: "a"})
		if requests := api.Requests("") - before; (err != nil) != (step.allowed == "nobody") || requests != step.requests {
			t.Errorf("with %q allowed: %d requests, want %d: %v", step.allowed, requests, step.requests, err)
		}
	}
}
