// Package kubetest is an API server of one collection that needs no socket, so
// that tests of timing can run in testing/synctest. It ignores selectors.
package kubetest

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/internal/kube"
)

// Server holds JSON objects by name.
type Server struct {
	plural string

	mu       sync.Mutex
	objects  map[string]string
	watches  []*io.PipeWriter
	refuse   func(*http.Request) int
	requests []string
}

// New returns a server and its client settings.
func New(plural string) (*Server, *rest.Config) {
	s := &Server{plural: plural, objects: map[string]string{}, refuse: func(*http.Request) int { return 0 }}
	return s, &rest.Config{Host: "http://api.invalid", Transport: s, QPS: -1}
}

// Client fails the test if the settings are wrong.
func Client(t testing.TB, config *rest.Config) *kube.Client {
	t.Helper()
	client, err := kube.NewClient(config)
	if err != nil {
		t.Fatal(err)
	}
	return client
}

// Store changes an object, and tells no watch. An empty one is a deletion.
func (s *Server) Store(name, object string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[name] = object; object == "" {
		delete(s.objects, name)
	}
}

// Put is Store with its watch event.
func (s *Server) Put(name, object string) {
	s.mu.Lock()
	event, watches := `{"type":"MODIFIED","object":`+object+`}`, slices.Clone(s.watches)
	if object == "" {
		event = `{"type":"DELETED","object":` + s.objects[name] + `}`
	}
	s.mu.Unlock()
	s.Store(name, object)
	for _, watch := range watches {
		_, _ = io.WriteString(watch, event)
	}
}

// Refuse sets what picks each request's failure: a status, or 0 for none. It ends the open watches.
func (s *Server) Refuse(status func(*http.Request) int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, watch := range s.watches {
		_ = watch.Close()
	}
	s.refuse, s.watches = status, nil
}

// Requests counts those whose URL holds a text.
func (s *Server) Requests(text string) (count int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, url := range s.requests {
		if strings.Contains(url, text) {
			count++
		}
	}
	return count
}

// RoundTrip implements http.RoundTripper.
func (s *Server) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	refuse := s.refuse
	s.requests = append(s.requests, r.URL.String())
	s.mu.Unlock()
	status := refuse(r)

	s.mu.Lock()
	defer s.mu.Unlock()
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	name := path.Base(r.URL.Path)
	body, found := s.objects[name]
	switch {
	case status != 0 || name != s.plural && !found:
		response.StatusCode = cmp.Or(status, http.StatusNotFound)
		body = fmt.Sprintf(`{"kind":"Status","apiVersion":"v1","status":"Failure","code":%d}`, response.StatusCode)
	case r.URL.Query().Has("watch"):
		reader, writer := io.Pipe()
		s.watches, response.Body = append(s.watches, writer), reader
		return response, nil
	case name == s.plural:
		items, more := slices.Sorted(maps.Values(s.objects)), ""
		if r.URL.Query().Get("limit") == "1" && len(items) > 1 {
			items, more = items[:1], fmt.Sprintf(`,"continue":"more","remainingItemCount":%d`, len(items)-1)
		}
		body = `{"metadata":{"resourceVersion":"1"` + more + `},"items":[` + strings.Join(items, ",") + `]}`
	}
	response.Body = io.NopCloser(strings.NewReader(body))
	return response, nil
}
