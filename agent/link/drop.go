package link

import (
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DropNetAdmin gives up, on every thread, the capability that Ensure needs. It
// fails in a binary that links cgo, whose threads Go cannot reach.
func DropNetAdmin() error {
	header := &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := new([2]unix.CapUserData)
	if err := unix.Capget(header, &sets[0]); err != nil {
		return fmt.Errorf("drop NET_ADMIN: %w", err)
	}
	const bit = 1 << unix.CAP_NET_ADMIN
	sets[0].Effective &^= bit
	sets[0].Permitted &^= bit
	sets[0].Inheritable &^= bit
	_, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(header)), uintptr(unsafe.Pointer(sets)), 0) //nolint:gosec // capset takes these two pointers.
	if errno != 0 {
		return fmt.Errorf("drop NET_ADMIN: %w", errno)
	}
	return nil
}
