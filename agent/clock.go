package agent

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// steadyNow is the time since the node booted. It never steps, counts
// hibernation, and is the same for a restarted agent, so it can date saved state.
func steadyNow() time.Time {
	var since unix.Timespec
	// Every Linux kernel that runs Kubernetes has this clock.
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &since)
	return time.Unix(since.Unix()).UTC()
}

// bootID names the boot that steadyNow counts from.
func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id), err
}
