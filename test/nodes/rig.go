// Package nodes runs clusters with real kubelets, containerd and CNI on one
// machine. It needs root.
//
// Main runs the whole test binary again in network, mount and PID namespaces of
// its own, with no route out. That process, the control planes, helm and kubectl
// share one network, so clients and port-forward need nothing special. Each node
// is a further set of namespaces, joined to it by a veth pair. No namespace has
// a name, so rigs cannot collide, and when the test process ends the kernel
// removes every process, link and mount. A janitor removes cgroups and files.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"podcreds.io/podcreds/test/tools"
)

// These variables tell a run of the test binary which part it plays. Each holds the rig's directory.
const (
	insideVariable  = "PODCREDS_RIG"
	janitorVariable = "PODCREDS_RIG_JANITOR"
)

// Dir returns the rig's directory, which lasts as long as the rig.
func Dir() string { return os.Getenv(insideVariable) }

// Main is the body of a TestMain, and returns the exit code. It calls prepare
// while the machine's network is still there, for downloads and images, and then
// run inside the rig.
func Main(prepare func(context.Context) error, run func() int) int {
	var err error
	switch {
	case os.Getenv(janitorVariable) != "":
		err = janitor(os.Getenv(janitorVariable))
	case Dir() != "":
		if err = seal(context.Background()); err == nil {
			return run()
		}
	default:
		err = supervise(context.Background(), prepare)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "nodes:", err)
		return 1
	}
	return 0
}

func supervise(ctx context.Context, prepare func(context.Context) error) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("real kubelets need root")
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, release, err := claim(ctx, self)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, release()) }()
	if err := os.Setenv(insideVariable, dir); err != nil {
		return err
	}
	for _, tool := range []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "kubelet", "kube-proxy", "containerd"} {
		if _, err := tools.Find(ctx, tool); err != nil {
			return err
		}
	}
	if err := BuildImage(ctx, BusyboxImage); err != nil {
		return err
	}
	if err := prepare(ctx); err != nil {
		return err
	}

	// The shell is there to reap orphans, as a namespace's first process must.
	args := []string{"--net", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c", `"$@"; exit`, "rig", self}
	cmd := exec.CommandContext(ctx, "unshare", append(args, os.Args[1:]...)...)
	cmd.Env = append(os.Environ(), "TMPDIR="+dir, "AWS_EC2_METADATA_DISABLED=true", "NO_PROXY=*", "no_proxy=*")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	// The kernel sends Pdeathsig when the starting thread ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return cmd.Run()
}

// seal sets up the rig's network, after making sure that it is not the machine's.
func seal(ctx context.Context) error {
	routes, err := output(exec.CommandContext(ctx, "ip", "route", "show", "table", "all"))
	if err != nil {
		return err
	}
	if routes != "" || os.Getppid() != 1 {
		return fmt.Errorf("%s is set, but this process is not in a rig's namespaces: unset it", insideVariable)
	}
	// As in a VPC, a link-local address that no agent holds is silent.
	if err := ip(ctx, "link set lo up", "route add blackhole 169.254.0.0/16", "route add blackhole fd00:ec2::/32"); err != nil {
		return err
	}
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o600)
}

func ip(ctx context.Context, commands ...string) error {
	cmd := exec.CommandContext(ctx, "ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	_, err := output(cmd)
	return err
}

// output returns a command's trimmed standard output. An error carries all that it printed.
func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s %s: %w\n%s%s", filepath.Base(cmd.Path), strings.Join(cmd.Args[1:], " "), err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}
