// Package process runs child programs that log to a file and never outlive their parent.
package process

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"podcreds.io/podcreds/test/wait"
)

// Process is a program that can be started again after it ends. Its runs share one log.
type Process struct {
	Argv []string
	// Env is the whole environment, except that instance metadata is off unless Env says otherwise.
	Env     []string
	LogFile string

	mu  sync.Mutex
	run *run
}

type run struct {
	process *os.Process
	done    chan struct{}
	err     error // set before done closes
}

// Start starts the program, unless it is running.
func (p *Process) Start() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.run.alive() {
		return nil
	}
	log, err := os.OpenFile(p.LogFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(p.Argv[0], p.Argv[1:]...) //nolint:noctx // Stop and Kill end it
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "AWS_EC2_METADATA_DISABLED=true"}, p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	// Ctrl-C goes to the parent alone, which may need its children to finish.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}

	r := &run{done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The kernel sends Pdeathsig when the starting thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			r.err = cmd.Wait()
			close(r.done)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	r.process = cmd.Process
	p.run = r
	return nil
}

func (r *run) alive() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.done:
		return false
	default:
		return true
	}
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

// Running reports whether the latest run is still going.
func (p *Process) Running() bool { return p.current().alive() }

// PID returns the id of the latest run.
func (p *Process) PID() int { return p.current().process.Pid }

// Signal sends a signal, if the program is running.
func (p *Process) Signal(signal syscall.Signal) {
	if r := p.current(); r.alive() {
		_ = r.process.Signal(signal) // fails only if it has just ended
	}
}

// Wait returns the exit error of the latest run, once that has ended.
func (p *Process) Wait(ctx context.Context) error {
	r := p.current()
	if r == nil {
		return nil
	}
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Kill is kill -9, and returns when the program has gone.
func (p *Process) Kill() {
	if r := p.current(); r.alive() {
		_ = r.process.Kill()
		<-r.done
	}
}

// Stop sends SIGTERM and returns the exit error. It kills a program that takes over a minute.
func (p *Process) Stop() error {
	defer p.Kill()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	p.Signal(syscall.SIGTERM)
	return p.Wait(ctx)
}

// Await waits for ready to return nil, and gives up at once if the program ends.
func (p *Process) Await(ctx context.Context, ready func() error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := wait.Until(ctx, p.Argv[0], func() error {
		if !p.Running() {
			defer cancel()
			return fmt.Errorf("it ended: %v", p.current().err) //nolint:errorlint // nil after exit 0
		}
		return ready()
	})
	if err != nil {
		return fmt.Errorf("%w\n%s", err, p.Tail(30))
	}
	return nil
}

// Logs returns all that the program has written to stdout and stderr.
func (p *Process) Logs() string {
	data, err := os.ReadFile(p.LogFile)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// Tail returns the last lines of Logs.
func (p *Process) Tail(n int) string {
	lines := strings.Split(strings.TrimSpace(p.Logs()), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
