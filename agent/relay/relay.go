// Package relay is a sidecar for SDKs that refuse the agent's address or never
// read a token file. It takes a fixed header on loopback, which all of them can
// send, and shows the pod's rotating token in their place.
package relay

import (
	"context"
	"crypto/subtle"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/client"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/report"
)

const (
	// patience is how long a request waits for newer credentials than those at hand. Most SDKs hang up after 1 s.
	patience = 500 * time.Millisecond
	// hold is how long it waits while there are none, as the agent does by default.
	hold = 10 * time.Second
	// fetchTimeout outlasts the agent's hold.
	fetchTimeout = 30 * time.Second
	// gap is the least time between fetches, whatever the pod's programs do.
	gap = 250 * time.Millisecond
)

// Result is the outcome of one fetch.
type Result struct {
	client.Answer
	// Expires is when the credentials of a 200 end.
	Expires time.Time
	// ReuseFor is how long the result may be given without another fetch.
	ReuseFor time.Duration
}

// settled reports whether the result says what the pod's rights are. Any other leaves the last credentials in use.
func (r *Result) settled() bool {
	return r.Status < http.StatusInternalServerError && r.Status != http.StatusTooManyRequests
}

// Source fetches credentials.
type Source func(context.Context) Result

// Relay serves [podidentity.Path].
type Relay struct {
	header string
	source Source
	log    *slog.Logger
	// wanted wakes the fetcher.
	wanted chan struct{}

	// mu guards the rest.
	mu sync.Mutex
	// latest is the newest result, and good the newest credentials that no refusal has followed.
	latest, good Result
	reuseUntil   time.Time
	// fetched is closed and replaced after each fetch.
	fetched chan struct{}
}

// New returns a relay that needs Run. header is what a request must have as its Authorization.
func New(header string, source Source, log *slog.Logger) *Relay {
	return &Relay{
		header: header, source: source, log: log, wanted: make(chan struct{}, 1), fetched: make(chan struct{}),
		latest: unavailable("the relay is still waiting for its first credentials"),
	}
}

func unavailable(message string) Result {
	return Result{Answer: client.Refuse(http.StatusServiceUnavailable, report.UpstreamUnavailable, message)}
}

// Run fetches until ctx ends: once at the start, and then only when a request
// asks. A fetch outlives its request, so that the SDK's next try finds the result.
func (r *Relay) Run(ctx context.Context) {
	for {
		fetchCtx, cancel := context.WithTimeout(ctx, fetchTimeout)
		result := r.source(fetchCtx)
		if cancel(); ctx.Err() != nil {
			return
		}
		r.record(result)
		select {
		case <-r.wanted:
		case <-ctx.Done():
			return
		}
	}
}

func (r *Relay) record(result Result) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if result.Status != r.latest.Status || r.reuseUntil.IsZero() {
		r.logChange(result)
	}
	if r.latest = result; result.settled() {
		r.good = result
	}
	r.reuseUntil = time.Now().Add(max(result.ReuseFor, gap))
	select {
	case <-r.wanted:
	default:
	}
	close(r.fetched)
	r.fetched = make(chan struct{})
}

func (r *Relay) logChange(result Result) {
	if result.Status == http.StatusOK {
		r.log.Info("has credentials", "expires", result.Expires)
		return
	}
	refusal := result.Refusal()
	r.log.Warn("gets no new credentials", "cause", refusal.Code, "error", refusal.Message)
}

// state is what a request can be told now.
type state struct {
	answer client.Answer
	// final means that waiting for another fetch would not improve on it.
	final bool
	// next is closed after the next fetch. It is nil for as long as the last result is reused.
	next     <-chan struct{}
	reuseFor time.Duration
}

// look asks for a fetch, unless the last result is still to be reused.
func (r *Relay) look() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := state{answer: r.latest.Answer, final: r.latest.settled(), reuseFor: time.Until(r.reuseUntil)}
	if r.good.Status == http.StatusOK && time.Now().Before(r.good.Expires) {
		s.answer, s.final = r.good.Answer, true
	} else if r.latest.Status == http.StatusOK && s.reuseFor <= 0 {
		s.answer, s.final = unavailable("the relay's credentials have expired, and it is waiting for new ones").Answer, false
	}
	if s.reuseFor <= 0 {
		s.next = r.fetched
		pause.Wake(r.wanted)
	}
	return s
}

// get waits a moment for the newest credentials, and much longer while there are none.
func (r *Relay) get(ctx context.Context) client.Answer {
	s, limit := r.look(), hold
	if s.answer.Status == http.StatusOK {
		limit = patience
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for ; s.next != nil || !s.final; s = r.look() {
		var reused <-chan time.Time
		if s.next == nil {
			reused = time.After(s.reuseFor)
		}
		select {
		case <-s.next:
		case <-reused:
		case <-ctx.Done():
			return s.answer
		}
	}
	return s.answer
}

func (r *Relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var answer client.Answer
	switch header := strings.TrimSpace(request.Header.Get("Authorization")); {
	case subtle.ConstantTimeCompare([]byte(header), []byte(r.header)) != 1:
		answer = client.Refuse(http.StatusForbidden, report.TokenRejected, "the Authorization header must be the value of "+podidentity.EnvToken+" in this pod")
	case request.Method != http.MethodGet || request.URL.Path != podidentity.Path:
		answer = client.Refuse(http.StatusNotFound, "NotFound", "the relay serves credentials at GET "+podidentity.Path)
	default:
		answer = r.get(request.Context())
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(answer.Body)))
	w.WriteHeader(answer.Status)
	_, _ = w.Write(answer.Body)
}
