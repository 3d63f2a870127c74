package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"podcreds.io/podcreds/internal/connections"
	"podcreds.io/podcreds/webhook/admission"
)

const (
	// maxConnections, per port, is above the 600 requests that one API server has in flight by default.
	maxConnections = 1024
	maxHeaderBytes = 16 << 10
	readTimeout    = 10 * time.Second
	// writeTimeout is the longest that the API server can be told to wait.
	writeTimeout = 30 * time.Second
	// idleTimeout exceeds the API server's 90 s, so that it closes first and never writes into a close.
	idleTimeout = 2 * time.Minute
	// drainTimeout and the shutdown delay fit into the default grace period of 30 s.
	drainTimeout = 20 * time.Second
)

type serverConfig struct {
	address           string
	port, metricsPort uint16
	shutdownDelay     time.Duration
	tls               *tls.Config
	certificate       func() *tls.Certificate
	reviews           http.Handler
	ready             func() error
	registry          *prometheus.Registry
	log               *slog.Logger
}

type server struct {
	config          serverConfig
	reviews, probes net.Listener
	draining        atomic.Bool
}

func listen(ctx context.Context, config serverConfig) (*server, error) {
	open := func(flag string, port uint16) (net.Listener, error) {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(config.address, strconv.Itoa(int(port))))
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", flag, err)
		}
		return listener, nil
	}
	reviews, err := open("port", config.port)
	if err != nil {
		return nil, err
	}
	probes, err := open("metrics-port", config.metricsPort)
	if err != nil {
		return nil, errors.Join(err, reviews.Close())
	}
	secure := config.tls.Clone()
	// The API server speaks HTTP/1.1 to a Service anyway, and it costs far less than HTTP/2.
	secure.NextProtos = []string{"http/1.1"}
	// Small first records help a browser paint. Here they only add system calls.
	secure.DynamicRecordSizingDisabled = true
	secure.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if current := config.certificate(); current != nil {
			return current, nil
		}
		return nil, errors.New("no certificate yet")
	}
	return &server{config: config, reviews: tls.NewListener(reviews, secure), probes: probes}, nil
}

// serve returns once ctx has ended and every open review has its answer.
func (s *server) serve(ctx context.Context) error {
	plain := s.healthMux()
	plain.Handle("/metrics", promhttp.HandlerFor(s.config.registry, promhttp.HandlerOpts{}))
	probes, reviews := s.newServer(plain), s.newServer(s.route(s.healthMux()))
	ended := make(chan error, 2)
	go func() { ended <- reviews.Serve(s.reviews) }()
	go func() { ended <- probes.Serve(s.probes) }()
	select {
	case err := <-ended:
		err = errors.Join(err, reviews.Close(), probes.Close())
		<-ended
		return err
	case <-ctx.Done():
	}
	s.draining.Store(true)
	time.Sleep(s.config.shutdownDelay)
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	err := errors.Join(reviews.Shutdown(draining), probes.Close())
	<-ended
	<-ended
	return err
}

func (s *server) newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:        handler,
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		ConnState: connections.NewLimiter(connections.Limits{PerSource: maxConnections, Total: maxConnections}).Track,
		// Failed handshakes are anyone's to cause.
		ErrorLog: slog.NewLogLogger(s.config.log.Handler(), slog.LevelDebug),
	}
}

func (s *server) route(others http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A kept connection would stay with this replica after the Service has let
		// go. Closing it with a reply, unlike closing it idle, cannot cross a request.
		if s.draining.Load() {
			w.Header().Set("Connection", "close")
		}
		if r.URL.Path == admission.Path {
			s.config.reviews.ServeHTTP(w, r)
		} else {
			others.ServeHTTP(w, r)
		}
	})
}

func (s *server) healthMux() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		err := s.config.ready()
		if s.draining.Load() {
			err = errors.New("shutting down")
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	return mux
}
