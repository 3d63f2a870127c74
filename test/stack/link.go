package stack

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"

	"k8s.io/client-go/rest"
)

const keysPath = "/openid/v1/jwks"

var silent = log.New(io.Discard, "", 0)

// Link is a proxy between one program and the API server, through which a test
// breaks that path and sees what the program asks for.
type Link struct {
	URL string

	stack *Stack
	proxy *httputil.ReverseProxy

	mu        sync.Mutex
	hung      chan struct{} // a gate: nil while open, and closed by Heal
	stalled   chan struct{} // the same
	down      bool
	keys      []byte
	intercept func(http.ResponseWriter, *http.Request) bool
	conns     map[net.Conn]struct{}
	requests  []Request
}

// Request is the record of one request through a Link.
type Request struct {
	Method string
	URL    url.URL
}

// NewLink returns a working link. Each Program has one already.
func (s *Stack) NewLink() (*Link, error) {
	target, err := url.Parse(s.URL)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(&rest.Config{TLSClientConfig: s.REST.TLSClientConfig})
	if err != nil {
		return nil, err
	}
	l := &Link{stack: s, conns: map[net.Conn]struct{}{}}
	l.proxy = &httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: transport, FlushInterval: -1, ErrorLog: silent,
		// An API server that is away gives no answer, not a 502.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(r *http.Response) error {
			r.Body = gatedBody{r.Body, l, r.Request}
			return nil
		},
	}
	server, err := s.serveTLS(http.HandlerFunc(l.serve), l.track)
	if err != nil {
		return nil, err
	}
	l.URL = server.URL
	return l, nil
}

// Cut closes every open connection, watches included. New ones work.
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for conn := range l.conns {
		sever(conn)
	}
}

// Down cuts the link and closes each new connection, until Heal.
func (l *Link) Down() {
	l.set(func() { l.down = true })
	l.Cut()
}

// Hang leaves connections open but delays every request and watch event, until Heal.
func (l *Link) Hang() { l.set(func() { l.hung = shut(l.hung) }) }

// StallWatches delays watch events until Heal, so that the program's caches fall behind. Other requests work.
func (l *Link) StallWatches() { l.set(func() { l.stalled = shut(l.stalled) }) }

// FreezeKeys serves today's signing keys until ThawKeys, as EKS does before 1.34.
func (l *Link) FreezeKeys(ctx context.Context) error {
	keys, err := l.stack.Client.RESTClient().Get().AbsPath(keysPath).DoRaw(ctx)
	if err == nil {
		l.set(func() { l.keys = keys })
	}
	return err
}

// ThawKeys ends FreezeKeys.
func (l *Link) ThawKeys() { l.set(func() { l.keys = nil }) }

// Intercept shows each request to f, which returns true if it has answered it. nil removes f.
func (l *Link) Intercept(f func(http.ResponseWriter, *http.Request) bool) {
	l.set(func() { l.intercept = f })
}

// Heal ends Down, Hang and StallWatches. What they delayed is delivered.
func (l *Link) Heal() {
	l.set(func() {
		for _, gate := range []chan struct{}{l.hung, l.stalled} {
			if gate != nil {
				close(gate)
			}
		}
		l.down, l.hung, l.stalled = false, nil, nil
	})
}

// Requests returns every request so far.
func (l *Link) Requests() []Request {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.requests)
}

func (l *Link) set(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
}

func shut(gate chan struct{}) chan struct{} {
	if gate == nil {
		return make(chan struct{})
	}
	return gate
}

// sever closes the socket under the TLS layer, which might block on a goodbye.
func sever(conn net.Conn) {
	if secure, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

func (l *Link) track(conn net.Conn, state http.ConnState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case state == http.StateNew && l.down:
		sever(conn)
	case state == http.StateNew:
		l.conns[conn] = struct{}{}
	case state == http.StateClosed:
		delete(l.conns, conn)
	}
}

func (l *Link) serve(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	l.requests = append(l.requests, Request{r.Method, *r.URL})
	hung, keys, intercept := l.hung, l.keys, l.intercept
	l.mu.Unlock()
	pass(r.Context(), hung)
	switch {
	case intercept != nil && intercept(w, r):
	case keys != nil && r.URL.Path == keysPath:
		w.Header().Set("Content-Type", "application/jwk-set+json")
		_, _ = w.Write(keys)
	default:
		l.proxy.ServeHTTP(w, r)
	}
}

func pass(ctx context.Context, gate chan struct{}) {
	if gate != nil {
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
}

// gatedBody holds back what it has read while the link is hung or stalled.
type gatedBody struct {
	io.ReadCloser
	link    *Link
	request *http.Request
}

func (b gatedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.link.mu.Lock()
	hung, stalled := b.link.hung, b.link.stalled
	b.link.mu.Unlock()
	pass(b.request.Context(), hung)
	if stalled != nil && b.request.URL.Query().Has("watch") {
		pass(b.request.Context(), stalled)
	}
	return n, err
}
