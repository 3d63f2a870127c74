package cli_test

import (
	"encoding/json"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/test/stack"
)

// BenchmarkLargeCluster times whole runs of the program. Half of the workloads have an association.
func BenchmarkLargeCluster(b *testing.B) {
	const namespaces, workloads, replicas = 50, 500, 20
	must, ctx := shared.For(b), b.Context()
	manifest, err := os.ReadFile("testdata/pod.yaml")
	must.Succeed(err)
	var model corev1.Pod
	must.Succeed(yaml.Unmarshal(manifest, &model))

	var names []string
	for range namespaces {
		names = append(names, must.Namespace(nil))
	}
	for w := range workloads {
		must.Account(names[w%namespaces], fmt.Sprint("app-", w), nil)
		must.Succeed(shared.CreateNode(ctx, fmt.Sprint("node-", w/2)))
		if w%2 == 0 {
			must.Succeed(shared.Declare(ctx, names[w%namespaces], fmt.Sprint("app-", w), "app"))
		}
	}
	var group errgroup.Group
	var size atomic.Int64
	group.SetLimit(8)
	for i := range workloads * replicas {
		group.Go(func() error {
			pod, name := model.DeepCopy(), fmt.Sprint("app-", i%workloads)
			pod.Namespace, pod.Name, pod.Spec.ServiceAccountName = names[i%namespaces], fmt.Sprint(name, "-", i), name
			pod.OwnerReferences = []metav1.OwnerReference{{
				APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-" + pod.Labels["pod-template-hash"], UID: "1", Controller: new(true),
			}}
			pod, err := shared.CreatePod(ctx, pod)
			if err != nil {
				return err
			}
			pod.Status = model.Status
			if pod, err = shared.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{FieldManager: "kubelet"}); err != nil {
				return err
			}
			data, err := json.Marshal(pod)
			size.Add(int64(len(data)))
			return err
		})
	}
	must.Succeed(group.Wait())
	if report := decode[status.Report](b, podcreds(b, "status", "-o", "json")); report.Pods < workloads*replicas || len(report.Dependents) != workloads/2 {
		b.Fatalf("status saw %d pods, and %d workloads that depend on podcreds", report.Pods, len(report.Dependents))
	}

	b.Run("status", func(b *testing.B) {
		var cpu time.Duration
		for b.Loop() {
			cpu += podcreds(b, "status").want(b, 1, "no agent pod").cpu
		}
		b.ReportMetric(cpu.Seconds()/float64(b.N), "CPU-s/op")
		b.ReportMetric(float64(size.Load())/(workloads*replicas), "JSON-bytes/pod")
	})
	b.Run("list", func(b *testing.B) {
		var cpu time.Duration
		for b.Loop() {
			cpu += podcreds(b, "list", "-A").want(b, 0, "deployment/app-499").cpu
		}
		b.ReportMetric(cpu.Seconds()/float64(b.N), "CPU-s/op")
	})
	b.Run("explain", func(b *testing.B) {
		for b.Loop() {
			podcreds(b, "explain", "-n", names[0], "app-0-0").want(b, 1, "no agent runs on node "+stack.Node)
		}
	})
}
