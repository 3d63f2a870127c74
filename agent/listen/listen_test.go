package listen

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"syscall"
	"testing"
)

func TestReadinessNamesItsReason(t *testing.T) {
	agent, stranger := httptest.NewServer(newSelf().wrap(nil)), httptest.NewServer(http.NotFoundHandler())
	defer agent.Close()
	defer stranger.Close()
	address := func(s *httptest.Server) netip.AddrPort { return netip.MustParseAddrPort(s.Listener.Addr().String()) }
	ipv6 := netip.MustParseAddrPort("[::1]:1")
	for want, failures := range map[string]map[netip.AddrPort]error{
		"<nil>":                  {address(agent): nil, ipv6: syscall.EAFNOSUPPORT},
		"standing by":            {address(agent): nil, ipv6: syscall.EADDRINUSE},
		"captures them":          {address(stranger): nil},
		"lacks the address ::1":  {ipv6: syscall.EADDRNOTAVAIL},
		"lacks the address 127.": {address(agent): syscall.EADDRNOTAVAIL, ipv6: syscall.EADDRNOTAVAIL},
		"permission denied":      {address(agent): syscall.EACCES},
	} {
		config := Config{Log: slog.New(slog.DiscardHandler)}
		for address := range failures {
			config.Addresses = append(config.Addresses, address)
		}
		s := New(config)
		s.failures = failures
		err := s.Ready(t.Context())
		if !strings.Contains(fmt.Sprint(err), want) || errors.Is(err, ErrStandby) != (want == "standing by") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
