package connections_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"

	"golang.org/x/net/nettest"

	"podcreds.io/podcreds/internal/connections"
)

// pair returns the accepted and the dialling end of one connection.
func pair() (accepted, dialled net.Conn, stop func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer listener.Close()
	if dialled, err = net.Dial("tcp", listener.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	accepted, err = connections.Direct(listener).Accept()
	return accepted, dialled, func() { _, _ = accepted.Close(), dialled.Close() }, err
}

func mustPair(t *testing.T) (accepted, dialled net.Conn) {
	t.Helper()
	accepted, dialled, stop, err := pair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return accepted, dialled
}

func TestDirectKeepsTheContractOfAConnection(t *testing.T) { nettest.TestConn(t, pair) }

func TestDirectWritesMoreThanTheSocketHolds(t *testing.T) {
	accepted, dialled := mustPair(t)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	written := make(chan error, 1)
	go func() {
		_, err := accepted.Write(sent)
		written <- errors.Join(err, accepted.Close())
	}()
	got, err := io.ReadAll(dialled)
	if err = errors.Join(err, <-written); err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("read %d of %d bytes: %v", len(got), len(sent), err)
	}
}

func TestDirectReportsAResetAsNetHTTPExpects(t *testing.T) {
	accepted, dialled := mustPair(t)
	tcp, _ := dialled.(*net.TCPConn)
	if err := errors.Join(tcp.SetLinger(0), tcp.Close()); err != nil {
		t.Fatal(err)
	}
	_, err := accepted.Read(make([]byte, 1))
	if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "read" || !errors.Is(err, syscall.ECONNRESET) {
		t.Fatalf("read after a reset: %v", err)
	}
	if _, err := accepted.Write([]byte("x")); !errors.Is(err, syscall.EPIPE) {
		t.Fatalf("write after a reset: %v", err)
	}
}
