// Package listen runs the agent's HTTP servers: it waits for a port that is taken,
// and hands over to a new agent without losing one.
package listen

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"podcreds.io/podcreds/internal/connections"
	"podcreds.io/podcreds/internal/pause"
)

const (
	// maxHeaderBytes leaves room for a token of the greatest size. net/http adds 4 KiB and then answers 431.
	maxHeaderBytes = 12 << 10
	headerTimeout  = 5 * time.Second
	idleTimeout    = 2 * time.Minute
	// A taken port is tried often, to take over quickly. A missing IPv6 address seldom appears.
	takenRetry   = 100 * time.Millisecond
	missingRetry = time.Second
)

// Config describes a Server.
type Config struct {
	// Name says in logs what the port is for.
	Name      string
	Addresses []netip.AddrPort
	Handler   http.Handler
	// Longest is the most time that a request takes.
	Longest time.Duration
	Limits  connections.Limits
	// HandOver passes new connections to a newer agent before the port closes.
	HandOver bool
	Log      *slog.Logger
}

// Server serves one port on several addresses.
type Server struct {
	config      Config
	http        *http.Server
	connections *connections.Limiter
	self        *self

	mu sync.Mutex
	// failures holds why each address is not being served, or nil. Guarded by mu.
	failures map[netip.AddrPort]error
}

var errStarting = errors.New("the agent is starting")

// New returns a server that needs Run.
func New(config Config) *Server {
	s := &Server{config: config, connections: connections.NewLimiter(config.Limits), self: newSelf(), failures: map[netip.AddrPort]error{}}
	for _, address := range config.Addresses {
		s.failures[address] = errStarting
	}
	s.http = &http.Server{
		Handler:           s.self.wrap(config.Handler),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		ConnState:         s.connections.Track,
		ErrorLog:          slog.NewLogLogger(config.Log.Handler(), slog.LevelError),
	}
	return s
}

// Connections returns the number that are open.
func (s *Server) Connections() int { return s.connections.Count() }

// Run serves until ctx ends, and returns once the requests in progress have their answers.
func (s *Server) Run(ctx context.Context) {
	var group sync.WaitGroup
	for _, address := range s.config.Addresses {
		group.Go(func() { s.serve(ctx, address) })
	}
	group.Wait()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.config.Longest)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
}

func (s *Server) serve(ctx context.Context, address netip.AddrPort) {
	for ctx.Err() == nil {
		listener, err := bind(ctx, address)
		s.note(address, err)
		if err == nil {
			stopped := make(chan error, 1)
			go func() { stopped <- s.http.Serve(listener) }()
			select {
			case err = <-stopped:
				s.note(address, err)
			case <-ctx.Done():
				s.leave(context.WithoutCancel(ctx), address, listener)
				<-stopped
				return
			}
		}
		retry := takenRetry
		if s.optional(address, err) {
			retry = missingRetry
		}
		pause.For(ctx, retry, nil)
	}
}

// leave closes a listener with nothing left in its queue.
func (s *Server) leave(ctx context.Context, address netip.AddrPort, listener *net.TCPListener) {
	// The first pause lets handshakes that are under way end and be accepted. The
	// second lets those connections send their request, which Shutdown would not wait for.
	const grace = 300 * time.Millisecond
	if !s.config.HandOver {
		_ = listener.Close()
		return
	}
	// Where an older agent answers, the traffic is already where it belongs.
	if id, _ := s.self.ask(ctx, address); id == "" || id == s.self.id {
		if err := steer(listener, successor); err != nil {
			s.config.Log.Warn("cannot pass new connections on; a few may be reset", "address", address, "error", err)
		}
	}
	time.Sleep(grace)
	_ = listener.Close()
	time.Sleep(grace)
}

// optional reports a failure that only means that this node has no IPv6, where there is another address to serve.
func (s *Server) optional(address netip.AddrPort, err error) bool {
	return address.Addr().Is6() && len(s.config.Addresses) > 1 &&
		(errors.Is(err, syscall.EADDRNOTAVAIL) || errors.Is(err, syscall.EAFNOSUPPORT))
}

// note logs an address's state when it changes.
func (s *Server) note(address netip.AddrPort, err error) {
	s.mu.Lock()
	before := s.failures[address]
	s.failures[address] = err
	s.mu.Unlock()
	log := s.config.Log.With("port", s.config.Name, "address", address)
	switch {
	case err == nil:
		log.Info("listening")
	case before != nil && !errors.Is(before, errStarting):
	case s.optional(address, err):
		log.Warn("IPv6 is not available; serving the other addresses")
	default:
		log.Warn("cannot listen; retrying", "error", err)
	}
}
