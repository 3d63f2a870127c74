package webhook

import (
	"container/list"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// maxConnections, per port, is above the 600 requests that one API server has in flight by default.
const maxConnections = 1024

// connections makes room for a new connection by closing the one that has been
// quiet longest. Refusing the new one would let idle clients lock out the API server.
type connections struct {
	limit int

	mu sync.Mutex
	// order runs from the least to the most recently active. It and places are guarded by mu.
	order  list.List
	places map[net.Conn]*list.Element
}

func newConnections(limit int) *connections {
	return &connections{limit: limit, places: map[net.Conn]*list.Element{}}
}

func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch place := c.places[conn]; {
	case state == http.StateNew:
		c.places[conn] = c.order.PushBack(conn)
	case place == nil:
	case state == http.StateClosed || state == http.StateHijacked:
		c.order.Remove(place)
		delete(c.places, conn)
	default:
		c.order.MoveToBack(place)
	}
	if c.order.Len() <= c.limit {
		return
	}
	oldest, _ := c.order.Remove(c.order.Front()).(net.Conn)
	delete(c.places, oldest)
	// Closing the TLS layer would first write to a peer that may not be reading.
	if secure, ok := oldest.(*tls.Conn); ok {
		oldest = secure.NetConn()
	}
	_ = oldest.Close()
}
