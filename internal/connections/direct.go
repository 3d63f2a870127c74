package connections

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"
)

// Direct returns a listener whose TCP connections read and write without telling the Go scheduler.
//
// An ordinary system call wakes the runtime's monitor thread, in case the call blocks. For a
// server that sleeps between requests, that is a third of each request's CPU. These sockets
// never block: waiting, deadlines and closing stay with the runtime's poller.
func Direct(listener net.Listener) net.Listener { return directListener{listener} }

type directListener struct{ net.Listener }

func (l directListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return conn, err
	}
	raw, err := tcp.SyscallConn()
	return &directConn{TCPConn: tcp, raw: raw}, err
}

type directConn struct {
	*net.TCPConn
	raw syscall.RawConn
}

func (c *directConn) Read(p []byte) (int, error) {
	n, err := c.transfer("read", c.raw.Read, syscall.SYS_READ, p)
	if n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	return n, err
}

func (c *directConn) Write(p []byte) (int, error) {
	written := 0
	for written < len(p) {
		n, err := c.transfer("write", c.raw.Write, syscall.SYS_WRITE, p[written:])
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// transfer makes one call that moves bytes, once the socket is ready for it.
func (c *directConn) transfer(op string, whenReady func(func(fd uintptr) bool) error, call uintptr, p []byte) (int, error) {
	var result struct {
		n     uintptr
		errno syscall.Errno
	}
	err := whenReady(func(fd uintptr) bool {
		for result.errno = syscall.EINTR; result.errno == syscall.EINTR; {
			result.n, _, result.errno = syscall.RawSyscall(call, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p))) //nolint:gosec // The kernel stays within p.
		}
		return result.errno != syscall.EAGAIN
	})
	if err != nil {
		return 0, err
	}
	if result.errno != 0 {
		// net/http knows a peer's reset by this shape.
		return 0, &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: os.NewSyscallError(op, result.errno)}
	}
	return int(result.n), nil
}
