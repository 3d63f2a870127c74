package main

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"sync"
	"time"

	"podcreds.io/podcreds/test/awsemu"
)

// upstream says how an agent reaches EKS Auth. Which HTTP version the real one offers is not known.
type upstream struct {
	// away is the round-trip time.
	away  time.Duration
	http2 bool
}

// serve puts the emulator behind HTTPS, and returns the variables that send an SDK there.
func (b *bench) serve(u upstream) (env []string, stop func(), err error) {
	certificate, err := tls.LoadX509KeyPair(b.CertFile, b.KeyFile)
	if err != nil {
		return nil, nil, err
	}
	b.upstreamLatency(u.away)
	server := httptest.NewUnstartedServer(b.AWS)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, u.http2
	server.Listener, server.Config.ErrorLog = distantListener{server.Listener, u.away}, log.New(io.Discard, "", 0)
	server.StartTLS()
	return []string{"AWS_ENDPOINT_URL=" + server.URL, "AWS_ENDPOINT_URL_STS=" + server.URL, "SSL_CERT_FILE=" + b.CertFile}, server.Close, nil
}

func (b *bench) upstreamLatency(latency time.Duration) {
	b.AWS.Set(func(s *awsemu.Settings) { s.EKSAuth.Latency, s.STS.Latency, s.EKS.Latency = latency, latency, latency })
}

// distantListener makes each connection pay the round trips of TCP and TLS 1.3. The emulator adds that of each call.
type distantListener struct {
	net.Listener
	away time.Duration
}

func (l distantListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &distantConn{conn, sync.OnceFunc(func() { time.Sleep(2 * l.away) })}, nil
}

type distantConn struct {
	net.Conn
	handshake func()
}

func (c *distantConn) Read(p []byte) (int, error) {
	c.handshake()
	return c.Conn.Read(p)
}
