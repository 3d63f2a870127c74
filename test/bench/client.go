package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"
)

// connection asks for credentials at little cost, since it shares the cores with the program it measures.
type connection struct {
	net.Conn
	reader *bufio.Reader
}

func dial(ctx context.Context, address string) (*connection, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &connection{conn, bufio.NewReader(conn)}, conn.SetDeadline(time.Now().Add(2 * time.Minute))
}

// request renders what an SDK sends. The AWS agent insists on this Host header, whatever address it listens on.
func request(token string) []byte {
	return []byte("GET /v1/credentials HTTP/1.1\r\nHost: 169.254.170.23\r\nUser-Agent: bench\r\nAccept: application/json\r\nAuthorization: " + token + "\r\n\r\n")
}

func (c *connection) status(request []byte) (int, error) {
	if _, err := c.Write(request); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return response.StatusCode, err
}

func (c *connection) fetch(request []byte) error {
	status, err := c.status(request)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("the agent answered %d", status)
	}
	return err
}

func fetchOnce(ctx context.Context, address string, request []byte) error {
	c, err := dial(ctx, address)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.fetch(request)
}
