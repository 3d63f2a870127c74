package process

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Fields of Memory.
const (
	Resident     = "VmRSS"
	PeakResident = "VmHWM"
	// Anonymous is resident memory less the pages of the binary, which the kernel can drop.
	Anonymous = "RssAnon"
)

// CPU returns the user and system time that the latest run has used.
func (p *Process) CPU() (time.Duration, error) {
	// This is the clock id that clock_getcpuclockid(3) would give.
	var used unix.Timespec
	err := unix.ClockGettime(int32(^p.PID()<<3|2), &used)
	return time.Duration(used.Nano()), err
}

// Memory returns one measure of the latest run's memory, in bytes.
func (p *Process) Memory(field string) (int, error) {
	kibibytes, err := p.proc("status", field)
	return kibibytes << 10, err
}

// BytesRead returns what the latest run has read from sockets and files.
func (p *Process) BytesRead() (int, error) { return p.proc("io", "rchar") }

func (p *Process) proc(file, field string) (int, error) {
	data, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.PID(), file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(data), field+":")
	var value int
	_, err = fmt.Sscan(rest, &value)
	return value, err
}
