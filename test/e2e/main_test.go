//go:build e2e

// Package e2e runs the built image, from the real chart with its real RBAC, on
// real kubelets. Only AWS is emulated.
//
// A test that only adds workloads uses shared(t) and calls t.Parallel. One that
// disturbs the install uses a cluster of its own: installed(t), or newCluster(t).
// Lines that start with "measured:" report times, which no test asserts.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"podcreds.io/podcreds/test/eks"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/tools"
)

const (
	repository    = eks.Repository
	imageTag      = eks.Tag
	workloadImage = "localhost/workload:test"
)

func TestMain(m *testing.M) { os.Exit(nodes.Main(prepare, m.Run)) }

// prepare does whatever may need the network.
func prepare(ctx context.Context) error {
	for _, set := range []string{"clients", "old-clients", "terraform", "krew"} {
		if _, err := tools.Install(ctx, set); err != nil {
			return err
		}
	}
	root, err := tools.Root()
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "go", "-C", root, "mod", "download").CombinedOutput(); err != nil {
		return fmt.Errorf("go mod download: %w\n%s", err, out)
	}
	if err := errors.Join(eks.BuildImage(ctx), buildRelease(ctx, root)); err != nil {
		return err
	}
	workload, err := tools.BuildStatic(ctx, "./test/e2e/workload")
	if err != nil {
		return err
	}
	return nodes.BuildImage(ctx, workloadImage, workload)
}

var (
	sharedOnce    sync.Once
	sharedCluster *cluster
)

// shared returns an installed cluster that lasts as long as the rig.
func shared(t *testing.T) *cluster {
	t.Helper()
	sharedOnce.Do(func() {
		c := startCluster(t)
		c.setUp()
		sharedCluster = c
	})
	if sharedCluster == nil {
		t.Fatal("the shared cluster did not start")
	}
	c := sharedCluster.in(t)
	t.Cleanup(c.describeFailure)
	return c
}

func measured(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Logf("measured: "+format, args...)
}
