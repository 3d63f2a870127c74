package connections

import (
	"fmt"
	"net"
	"net/http"
	"slices"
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

func TestTheAddressWithTheMostConnectionsLosesItsLongestIdleOne(t *testing.T) {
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

func TestReservedConnectionsOutlastAFloodAndAreBounded(t *testing.T) {
	c := NewLimiter(Limits{PerSource: 50, Total: 10, ReservedPerSource: 2, Reserved: 200})
	open := func(source int) *fakeConn {
		conn := &fakeConn{source: fmt.Sprintf("10.0.%d.%d", source/250, source%250)}
		c.Track(conn, http.StateNew)
		return conn
	}
	var kept []*fakeConn
	for source := range 99 {
		kept = append(kept, open(source), open(source))
		open(999)
	}
	if i := slices.IndexFunc(kept, func(conn *fakeConn) bool { return conn.closed }); i >= 0 || c.Count() != 210 {
		t.Errorf("connection %d was closed, and %d are open", i, c.Count())
	}
	for source := range 500 {
		open(1000 + source)
	}
	if c.Count() != 210 {
		t.Errorf("%d are open", c.Count())
	}
}
