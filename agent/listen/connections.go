package listen

import (
	"container/list"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Limits bound the open connections. A connection past one is let in, and an old
// one of the greediest address is closed instead, so a flood costs only its source.
type Limits struct {
	PerSource, Total int
}

// source holds one address's connections, least recently used first.
type source struct {
	address netip.Addr
	// quiet ones have no request in progress, and go first: hostNetwork pods share an address.
	quiet, busy list.List
}

func (s *source) len() int { return s.quiet.Len() + s.busy.Len() }

type connection struct {
	source  *source
	in      *list.List
	element *list.Element
}

type connections struct {
	limits Limits

	mu      sync.Mutex
	open    map[net.Conn]*connection
	sources map[netip.Addr]*source
}

func newConnections(limits Limits) *connections {
	return &connections{limits: limits, open: map[net.Conn]*connection{}, sources: map[netip.Addr]*source{}}
}

func (c *connections) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.open)
}

// track is an http.Server's ConnState hook.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	var evicted net.Conn
	c.mu.Lock()
	switch known := c.open[conn]; {
	case state == http.StateNew:
		evicted = c.add(conn)
	case known == nil:
	case state == http.StateActive:
		known.move(&known.source.busy, conn)
	case state == http.StateIdle:
		known.move(&known.source.quiet, conn)
	default:
		c.remove(conn)
	}
	c.mu.Unlock()
	if evicted != nil {
		_ = evicted.Close()
	}
}

func (c *connection) move(to *list.List, conn net.Conn) {
	c.in.Remove(c.element)
	c.in, c.element = to, to.PushBack(conn)
}

// add returns the connection that has to make room, if any.
func (c *connections) add(conn net.Conn) net.Conn {
	tcp, _ := conn.RemoteAddr().(*net.TCPAddr)
	address := tcp.AddrPort().Addr()
	var evicted net.Conn
	if victim := c.greediest(address); victim != nil {
		from := &victim.quiet
		if from.Len() == 0 {
			from = &victim.busy
		}
		evicted, _ = from.Front().Value.(net.Conn)
		c.remove(evicted)
	}
	s := c.sources[address]
	if s == nil {
		s = &source{address: address}
		c.sources[address] = s
	}
	c.open[conn] = &connection{source: s, in: &s.quiet, element: s.quiet.PushBack(conn)}
	return evicted
}

// greediest returns the source that pays for one more connection from address, or nil if there is room.
func (c *connections) greediest(address netip.Addr) *source {
	if own := c.sources[address]; own != nil && own.len() >= c.limits.PerSource {
		return own
	}
	var most *source
	if len(c.open) >= c.limits.Total {
		for _, s := range c.sources {
			if most == nil || s.len() > most.len() {
				most = s
			}
		}
	}
	return most
}

func (c *connections) remove(conn net.Conn) {
	known := c.open[conn]
	delete(c.open, conn)
	known.in.Remove(known.element)
	if known.source.len() == 0 {
		delete(c.sources, known.source.address)
	}
}
