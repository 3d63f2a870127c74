package listen

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"syscall"
	"testing"
)

type fakeConn struct {
	net.Conn
	source string
	closed bool
}

func (c *fakeConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(c.source)} }
func (c *fakeConn) Close() error         { c.closed = true; return nil }

func TestTheGreediestAddressMakesRoomWithItsIdlestConnection(t *testing.T) {
	c := newConnections(Limits{PerSource: 3, Total: 5})
	var all []*fakeConn
	open := func(source string, states ...http.ConnState) {
		conn := &fakeConn{source: source}
		all = append(all, conn)
		for _, state := range append([]http.ConnState{http.StateNew}, states...) {
			c.track(conn, state)
		}
	}
	expect := func(want string) {
		t.Helper()
		var got strings.Builder
		for _, conn := range all {
			got.WriteString(map[bool]string{false: ".", true: "x"}[conn.closed])
		}
		if got.String() != want {
			t.Errorf("closed %s, want %s", &got, want)
		}
	}
	open("10.0.0.1")
	open("10.0.0.2", http.StateActive)
	open("10.0.0.2", http.StateActive, http.StateIdle)
	open("10.0.0.2", http.StateActive)
	open("10.0.0.2", http.StateActive)
	expect("..x..")
	open("10.0.0.3")
	open("10.0.0.4")
	expect(".xx....")
	for _, conn := range all {
		c.track(conn, http.StateClosed)
	}
	if len(c.open)+len(c.sources) > 0 {
		t.Error("closed connections left something behind")
	}
}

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
