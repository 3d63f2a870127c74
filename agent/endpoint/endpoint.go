// Package endpoint is the HTTP interface that AWS SDKs call.
package endpoint

import (
	"context"
	"encoding/json"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/metrics"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/report"
)

// Pods refuses a pod that is gone or on another node.
type Pods interface {
	Check(ctx context.Context, pod token.Pod) *fault.Error
}

// Config describes the endpoint.
type Config struct {
	Verifier *token.Verifier
	Pods     Pods
	Broker   *broker.Broker
	Journal  *journal.Journal
	Metrics  *metrics.Metrics
	Now      func() time.Time
}

// ErrorBody is the answer to a request that gets no credentials. Java reads only lower-case keys.
type ErrorBody struct {
	Code    report.Cause `json:"code"`
	Message string       `json:"message"`
}

type endpoint struct {
	Config
	// contentType is shared by all answers. Go's SDK reads an error only under exactly this type.
	contentType []string
}

// New returns the router of the credential port.
func New(config Config) *mux.Router {
	e := &endpoint{Config: config, contentType: []string{"application/json"}}
	router := mux.NewRouter().SkipClean(true)
	// A plain comparison spares each request the regular expression behind Path.
	router.MatcherFunc(func(r *http.Request, _ *mux.RouteMatch) bool { return r.URL.Path == podidentity.Path }).
		Methods(http.MethodGet).HandlerFunc(e.serve)
	router.NotFoundHandler = e.fixed(http.StatusNotFound, "NotFound")
	router.MethodNotAllowedHandler = e.fixed(http.StatusMethodNotAllowed, "MethodNotAllowed")
	return router
}

func (e *endpoint) fixed(status int, code report.Cause) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		e.writeError(w, status, ErrorBody{Code: code, Message: "podcreds serves credentials at GET " + podidentity.Path})
	}
}

func (e *endpoint) serve(w http.ResponseWriter, r *http.Request) {
	body, refusal := e.credentials(r)
	switch {
	case refusal != nil:
		e.Metrics.Refused(refusal)
		if refusal.Status() == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", "1")
		}
		e.writeError(w, refusal.Status(), ErrorBody{Code: refusal.Cause, Message: refusal.Error()})
	case body != nil:
		e.Metrics.Served()
		e.write(w, http.StatusOK, body)
	default:
		// The client has gone. Returning would send an empty 200 to one that only closed its sending side.
		panic(http.ErrAbortHandler)
	}
}

func (e *endpoint) credentials(r *http.Request) ([]byte, *fault.Error) {
	ctx := r.Context()
	source := func() netip.Addr {
		address, _ := netip.ParseAddrPort(r.RemoteAddr)
		return address.Addr()
	}
	t, refusal := e.authenticate(r)
	if refusal == nil && t.Verified {
		refusal = e.Pods.Check(ctx, t.Pod)
	}
	if refusal != nil {
		var pod token.Pod
		if t != nil && t.Verified {
			pod = t.Pod
		}
		e.Journal.Rejected(pod, source(), refusal)
		return nil, refusal
	}
	body, refusal := e.Broker.Get(ctx, t, source)
	if body != nil && !t.Verified {
		// AWS has just vouched for the claims, and it checks neither the pod nor the node.
		if refusal = e.Pods.Check(ctx, t.Pod); refusal != nil {
			e.Journal.Rejected(t.Pod, source(), refusal)
			return nil, refusal
		}
	}
	return body, refusal
}

// authenticate returns an expired token along with its refusal.
func (e *endpoint) authenticate(r *http.Request) (*token.Token, *fault.Error) {
	const scheme = "bearer "
	raw := strings.TrimSpace(r.Header.Get("Authorization"))
	if len(raw) > len(scheme) && strings.EqualFold(raw[:len(scheme)], scheme) {
		raw = strings.TrimSpace(raw[len(scheme):])
	}
	if raw == "" {
		return nil, fault.New(report.MissingToken, association.Account{}, "")
	}
	t := e.Broker.Known(raw)
	if t == nil {
		var refusal *fault.Error
		if t, refusal = e.Verifier.Verify(r.Context(), raw); refusal != nil {
			return nil, refusal
		}
	}
	return t, t.CheckExpiry(e.Now())
}

func (e *endpoint) writeError(w http.ResponseWriter, status int, body ErrorBody) {
	// A struct of strings always encodes.
	data, _ := json.Marshal(body)
	e.write(w, status, data)
}

func (e *endpoint) write(w http.ResponseWriter, status int, body []byte) {
	header := w.Header()
	header["Content-Type"] = e.contentType
	// net/http would send a body of over 2 KiB in chunks.
	header["Content-Length"] = []string{strconv.Itoa(len(body))}
	w.WriteHeader(status)
	// A client that has gone needs nothing more.
	_, _ = w.Write(body) //nolint:gosec // It is encoded JSON, and is sent as such.
}
