package connections

import (
	"net"
	"net/http"
	"strings"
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
	c := NewLimiter(Limits{PerSource: 3, Total: 5})
	var all []*fakeConn
	open := func(source string, states ...http.ConnState) {
		conn := &fakeConn{source: source}
		all = append(all, conn)
		for _, state := range append([]http.ConnState{http.StateNew}, states...) {
			c.Track(conn, state)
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
		c.Track(conn, http.StateClosed)
	}
	if len(c.open)+len(c.sources) > 0 {
		t.Error("closed connections left something behind")
	}
}
