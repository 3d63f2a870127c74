package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// webhookScale measures the webhook and the CLI in a large cluster.
func webhookScale(ctx context.Context, b *bench) error {
	const namespaces, accounts, pods = 500, 50_000, 20_000
	namespace := func(i int) string { return fmt.Sprint("team-", i%namespaces) }
	name := func(i int) string { return fmt.Sprint("service-", i) }
	addPods := func(from int) error {
		return inParallel(ctx, pods/2, 32, func(i int) error {
			_, err := b.CreatePod(ctx, realisticPod(namespace(from+i), name(from+i), name(from+i)))
			return err
		})
	}
	memory := func(name string) error {
		return b.inTurn(b.aws.webhook, func(s side) error {
			w, err := b.startWebhook(ctx, s)
			if err != nil {
				return err
			}
			defer w.Stop() //nolint:errcheck // Stopping frees the lease for the next round, however it ends.
			return errors.Join(awaitRest(ctx, w.Process),
				b.addMemory(s, "Webhook resident memory, "+name, w.Process, process.Resident),
				b.addMemory(s, "Webhook peak resident memory, "+name, w.Process, process.PeakResident),
				b.addCPU(s, "Webhook CPU per second at rest, "+name, w.Process, 20, time.Second, nothing))
		})
	}
	for _, step := range []func() error{
		func() error { return b.prepareWebhooks(ctx) },
		func() error { return b.timeCLI(ctx, "podcreds list -A, 3 accounts", "list", "-A") },
		func() error {
			return b.timeCLI(ctx, "podcreds migrate -A, 3 accounts", "migrate", "-A", "--cluster-name", "test")
		},
		func() error {
			return inParallel(ctx, namespaces, 32, func(i int) error { return b.CreateNamespace(ctx, namespace(i), nil) })
		},
		func() error {
			return inParallel(ctx, accounts, 32, func(i int) error {
				var annotations map[string]string
				if i%10 == 0 {
					annotations = stack.IRSA(name(i))
				}
				return b.CreateAccount(ctx, namespace(i), name(i), annotations)
			})
		},
		func() error { return addPods(0) },
		func() error { return b.timeCLI(ctx, "podcreds status, 10,000 pods and 50,000 accounts", "status") },
		func() error {
			return b.timeCLI(ctx, "podcreds explain, in that cluster", "explain", "-n", namespace(1), name(1))
		},
		func() error { return b.timeCLI(ctx, "podcreds list -A, in that cluster", "list", "-A") },
		func() error {
			return b.timeCLI(ctx, "podcreds migrate -A, in that cluster", "migrate", "-A", "--cluster-name", "test")
		},
		func() error { return addPods(pods / 2) },
		func() error { return memory("50,000 accounts and 20,000 pods") },
		func() error { return b.patternCosts(ctx, ", 50,000 accounts") },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// awaitRest waits for two seconds in which the process is all but idle, which means that its caches have filled.
func awaitRest(ctx context.Context, p *process.Process) error {
	return wait.Until(ctx, "the program to rest", func() error {
		used, err := cpuPerCall(p, 1, 2*time.Second, nothing)
		if err == nil && used > 150*time.Millisecond {
			err = fmt.Errorf("it used %s", used)
		}
		return err
	})
}

func (b *bench) timeCLI(ctx context.Context, name string, args ...string) error {
	cli, err := tools.BuildStatic(ctx, "./cmd/podcreds")
	if err != nil {
		return err
	}
	return b.inTurn("", func(s side) error {
		took, err := timed(func() error {
			out, err := exec.CommandContext(ctx, cli, append(args, "--kubeconfig", b.Kubeconfig, "-o", "json")...).Output()
			// With podcreds not installed it finds a problem and exits non-zero, but it still reports.
			if len(out) > 0 {
				return nil
			}
			return errors.Join(errors.New("podcreds printed no report"), err)
		})
		b.results.addTime(s, name, seconds, took)
		return err
	})
}

func (b *bench) mirrored() dynamic.ResourceInterface {
	resource := association.MirroredResource()
	return b.Dynamic.Resource(schema.GroupVersionResource{Group: resource.Group, Version: resource.Version, Resource: resource.Plural})
}

// mirrorStart times a first install in a cluster with the most associations that EKS allows.
func mirrorStart(ctx context.Context, b *bench) error {
	if err := b.prepareWebhooks(ctx); err != nil {
		return err
	}
	for i := range manyAssociations - 3 {
		b.AWS.Associate(fmt.Sprint("team-", i%500), fmt.Sprint("service-", i), account)
	}
	b.upstreamLatency(upstreamAway)
	began := time.Now()
	w, err := b.startWebhook(ctx, b.ours)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute)
	defer cancel()
	err = wait.Until(ctx, "the mirror to fill", func() error {
		page, err := b.mirrored().List(ctx, metav1.ListOptions{Limit: 1})
		if err == nil && (page.GetRemainingItemCount() == nil || *page.GetRemainingItemCount() < manyAssociations-1) {
			err = errors.Join(errors.New("objects are missing"), wait.Sleep(ctx, time.Second))
		}
		return err
	})
	b.results.addTime(b.ours, "Mirror's first fill, 5,000 associations, EKS 50 ms away", seconds, time.Since(began))
	used, cpuErr := w.CPU()
	b.results.addTime(b.ours, "Webhook CPU for that fill", seconds, used)
	return errors.Join(err, cpuErr, b.addMemory(b.ours, "Webhook peak resident memory in that fill", w.Process, process.PeakResident))
}
