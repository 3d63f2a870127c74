package listen

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// An old and a new agent share each port through SO_REUSEPORT. The kernel numbers
// a port's sockets from the oldest, and a filter picks the one that gets each new
// connection. A number that no socket has falls back to any that is there.
const (
	oldest    = 0
	successor = 1
)

// bind joins the port and leaves its traffic with the oldest socket, so a new
// agent that turns out to be broken has taken no request.
func bind(ctx context.Context, address netip.AddrPort) (*net.TCPListener, error) {
	config := net.ListenConfig{
		// Peers are on this node, and idle connections time out anyway.
		KeepAlive: -1,
		Control: func(_, _ string, raw syscall.RawConn) error {
			return control(raw, func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		},
	}
	// A multipath socket refuses the filter.
	config.SetMultipathTCP(false)
	listener, err := config.Listen(ctx, "tcp", address.String())
	if err != nil {
		return nil, err
	}
	tcp, _ := listener.(*net.TCPListener)
	// Without the filter both agents serve during an upgrade, which is no reason not to serve at all.
	_ = steer(tcp, oldest)
	return tcp, nil
}

func steer(listener *net.TCPListener, socket uint32) error {
	raw, err := listener.SyscallConn()
	if err != nil {
		return err
	}
	filter := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: socket}
	return control(raw, func(fd int) error {
		return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: 1, Filter: &filter})
	})
}

func control(raw syscall.RawConn, do func(fd int) error) error {
	var failure error
	err := raw.Control(func(fd uintptr) { failure = do(int(fd)) })
	return errors.Join(err, failure)
}
