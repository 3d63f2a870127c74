package listen

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"syscall"
	"time"
)

// Agents of different versions ask each other, so these two never change.
const (
	selfPath   = "/v1/agent"
	selfHeader = "Podcreds-Agent"
)

// ErrStandby means that another process holds the port.
var ErrStandby = errors.New("standing by")

// self finds out who answers at an address.
type self struct {
	id     string
	client *http.Client
}

func newSelf() *self {
	return &self{id: rand.Text(), client: &http.Client{
		// No proxy, and a new connection each time, since a connection is what gets captured.
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       2 * time.Second,
	}}
}

func (s *self) wrap(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != selfPath {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set(selfHeader, s.id)
		w.WriteHeader(http.StatusNoContent)
	}
}

// ask returns the id of the agent that answers, or "" if something else does.
func (s *self) ask(ctx context.Context, address netip.AddrPort) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address.String()+selfPath, http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return "", err
	}
	return response.Header.Get(selfHeader), response.Body.Close()
}

// Ready returns why pods cannot reach an agent at the server's addresses, or nil.
func (s *Server) Ready(ctx context.Context) error {
	s.mu.Lock()
	failures := maps.Clone(s.failures)
	s.mu.Unlock()
	var unreachable error
	reached := false
	for _, address := range s.config.Addresses {
		switch err := failures[address]; {
		case errors.Is(err, syscall.EADDRINUSE):
			return fmt.Errorf("%w: another process holds %s. This agent takes over when it goes; "+
				"if it is to stay, as an ingress controller would, move the agent to another port", ErrStandby, address)
		case s.optional(address, err):
			unreachable = err
			continue
		case errors.Is(err, syscall.EADDRNOTAVAIL):
			return fmt.Errorf("this node lacks the address %s: run podcreds-agent initialize first", address.Addr())
		case err != nil:
			return err
		}
		id, err := s.self.ask(ctx, address)
		switch {
		case id != "":
			reached = true
		case err != nil && address.Addr().Is6():
			// A firewall that drops all IPv6 is common, and harmless where pods use IPv4.
			unreachable = captured(address)
		default:
			return captured(address)
		}
	}
	if reached {
		return nil
	}
	return unreachable
}

func captured(address netip.AddrPort) error {
	return fmt.Errorf("connections to %s do not reach the agent: a redirect, a hostPort or a firewall rule captures them. "+
		"Remove it, or move the agent to another port", address)
}
