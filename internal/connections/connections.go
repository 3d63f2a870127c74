// Package connections bounds an HTTP server's open connections without locking anyone out.
package connections

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"sync"
)

// Limits bound the open connections. A connection past one is let in, and the address with
// the most connections loses the one that has been idle longest, so a flood costs only its source.
type Limits struct {
	PerSource, Total int
	// The first ReservedPerSource connections of each address, up to Reserved in all, do not count towards Total.
	ReservedPerSource, Reserved int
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

// Limiter is safe for concurrent use.
type Limiter struct {
	limits Limits

	mu      sync.Mutex
	open    map[net.Conn]*connection
	sources map[netip.Addr]*source
	// reserved counts the connections within their address's ReservedPerSource.
	reserved int
}

// NewLimiter returns a Limiter for one server.
func NewLimiter(limits Limits) *Limiter {
	return &Limiter{limits: limits, open: map[net.Conn]*connection{}, sources: map[netip.Addr]*source{}}
}

// Count returns the number that are open.
func (c *Limiter) Count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.open)
}

// Track is an http.Server's ConnState hook.
func (c *Limiter) Track(conn net.Conn, state http.ConnState) {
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
	// Closing the TLS layer would first write to a peer that may not be reading.
	if secure, ok := evicted.(*tls.Conn); ok {
		evicted = secure.NetConn()
	}
	if evicted != nil {
		_ = evicted.Close()
	}
}

func (c *connection) move(to *list.List, conn net.Conn) {
	c.in.Remove(c.element)
	c.in, c.element = to, to.PushBack(conn)
}

// add returns the connection that has to make room, if any.
func (c *Limiter) add(conn net.Conn) net.Conn {
	tcp, _ := conn.RemoteAddr().(*net.TCPAddr)
	address := tcp.AddrPort().Addr()
	var evicted net.Conn
	if victim := c.payer(address); victim != nil {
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
	if s.len() < c.limits.ReservedPerSource {
		c.reserved++
	}
	c.open[conn] = &connection{source: s, in: &s.quiet, element: s.quiet.PushBack(conn)}
	return evicted
}

// payer returns the source that pays for one more connection from address, or nil if there is room.
func (c *Limiter) payer(address netip.Addr) *source {
	own, reserved := c.sources[address], c.reserved
	if own != nil && own.len() >= c.limits.PerSource {
		return own
	}
	if own == nil || own.len() < c.limits.ReservedPerSource {
		reserved++
	}
	var most *source
	if len(c.open)-min(reserved, c.limits.Reserved) >= c.limits.Total {
		for _, s := range c.sources {
			if most == nil || s.len() > most.len() {
				most = s
			}
		}
	}
	return most
}

func (c *Limiter) remove(conn net.Conn) {
	known := c.open[conn]
	delete(c.open, conn)
	known.in.Remove(known.element)
	if known.source.len() < c.limits.ReservedPerSource {
		c.reserved--
	}
	if known.source.len() == 0 {
		delete(c.sources, known.source.address)
	}
}
