//go:build e2e

package nodes

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"podcreds.io/podcreds/test/wait"
)

// victimVariable makes this binary a rig that runs a pod, prints its directory and waits to be killed.
const victimVariable = "PODCREDS_RIG_VICTIM"

func TestMain(m *testing.M) {
	if os.Getenv(victimVariable) == "" {
		os.Exit(m.Run())
	}
	os.Exit(Main(func(context.Context) error { return nil }, func() int {
		fmt.Println(victim(context.Background()))
		return 1
	}))
}

func victim(ctx context.Context) error {
	c, err := Start(ctx)
	if err != nil {
		return err
	}
	n, err := c.NewNode(ctx, NodeConfig{CNI: true, KubeProxy: true})
	if err != nil {
		return err
	}
	if err := n.Join(ctx); err != nil {
		return err
	}
	for _, command := range []string{"run pod --image " + BusyboxImage, "exec pod -- true"} {
		err := wait.Until(ctx, command, func() error {
			_, err := c.Run(ctx, "kubectl", strings.Fields(command)...)
			return errors.Join(err, wait.Sleep(ctx, time.Second))
		})
		if err != nil {
			return fmt.Errorf("%w\n%s", err, c.Describe(ctx))
		}
	}
	fmt.Println(Dir())
	return wait.Sleep(ctx, wait.Deadline)
}

// machine returns the settings that a kubelet or a CNI would change.
func machine(t *testing.T) string {
	t.Helper()
	const script = `ip -brief link; ip route; cd /proc/sys
		grep . vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max* net/ipv4/ip_forward`
	state, err := output(exec.CommandContext(t.Context(), "bash", "-ec", script))
	if err != nil {
		t.Fatal(err)
	}
	return state
}

// traces returns the rig's files and cgroups, and the processes that work in or were told of its directory.
func traces(dir string) []string {
	found, _ := filepath.Glob(dir)
	for _, hierarchy := range hierarchies() {
		cgroups, _ := filepath.Glob(filepath.Join(hierarchy, filepath.Base(dir)+"-*"))
		found = append(found, cgroups...)
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		cwd, _ := os.Readlink(process + "/cwd")
		argv, _ := os.ReadFile(process + "/cmdline")
		if strings.Contains(cwd+string(argv), dir) {
			found = append(found, process)
		}
	}
	return found
}

func TestKilledRigLeavesNothing(t *testing.T) {
	before := machine(t)
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), victimVariable+"=1"), os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewScanner(stdout)
	lines.Scan()
	dir := lines.Text()
	if !filepath.IsAbs(dir) {
		for t.Error(dir); lines.Scan(); {
			t.Log(lines.Text())
		}
		t.Fatal(cmd.Wait())
	}
	running := strings.Join(traces(dir), " ")
	if !strings.Contains(running, cgroupMount) || !strings.Contains(running, "/proc/") {
		t.Errorf("a running rig shows only: %s", running)
	}
	if diff := cmp.Diff(before, machine(t)); diff != "" {
		t.Errorf("the rig changed the machine:\n%s", diff)
	}

	if err := cmd.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = cmd.Wait() // reports the kill
	wait.For(t, "the rig to vanish", func() error {
		if left := traces(dir); len(left) > 0 {
			return fmt.Errorf("left: %v", left)
		}
		return nil
	})
}
