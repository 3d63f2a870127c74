//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/deploy"
	"podcreds.io/podcreds/test/eks"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/wait"
)

const (
	system = eks.Namespace
	// patience bounds each wait. Several clusters share the machine, and only a failing test pays it.
	patience = 5 * time.Minute
)

// cluster is a cluster and its AWS, as one test sees them. Its methods fail that test.
type cluster struct {
	*eks.Cluster
	t *testing.T
}

// in returns the same cluster for another test, such as a subtest.
func (c *cluster) in(t *testing.T) *cluster {
	view := *c
	view.t = t
	return &view
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// patient returns the context for one wait.
func (c *cluster) patient() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

// await polls, gently because the clusters share few cores, and returns how long that took.
func (c *cluster) await(what string, check func() error) time.Duration {
	c.t.Helper()
	ctx, start := c.patient(), time.Now()
	c.check(wait.Until(ctx, what, func() error {
		err := check()
		if err != nil {
			_ = wait.Sleep(ctx, 150*time.Millisecond) // Until sees the end of ctx too
		}
		return err
	}))
	return since(start)
}

func since(start time.Time) time.Duration { return time.Since(start).Round(100 * time.Millisecond) }

func startCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{t: t}
	var err error
	c.Cluster, err = eks.Start(c.patient())
	c.check(err)
	return c
}

// newCluster returns a cluster with no nodes and no podcreds, which ends with the test.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	c := startCluster(t)
	t.Cleanup(func() {
		c.describeFailure()
		c.check(c.Close())
	})
	return c
}

// installed returns a cluster like shared's, which ends with the test. See helm for values.
func installed(t *testing.T, values ...string) *cluster {
	t.Helper()
	c := newCluster(t)
	c.setUp(values...)
	return c
}

// workingNode is a node of a cluster that is up and running.
var workingNode = nodes.NodeConfig{CNI: true, KubeProxy: true}

// setUp adds node-1 and node-2, and installs podcreds with the webhook's role in place.
func (c *cluster) setUp(values ...string) {
	c.t.Helper()
	c.GrantWebhook()
	c.join(c.boot(workingNode), c.boot(workingNode))
	c.helm(values...)
	c.awaitInstall()
	c.awaitMirror("podcreds-webhook")
}

func (c *cluster) boot(config nodes.NodeConfig) *nodes.Node {
	c.t.Helper()
	node, err := c.NewNode(c.patient(), config)
	c.check(err)
	return node
}

func (c *cluster) join(joining ...*nodes.Node) {
	c.t.Helper()
	for _, node := range joining {
		c.check(node.Join(c.patient()))
	}
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	out, err := c.Run(c.t.Context(), "kubectl", args...)
	c.check(err)
	return out
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	c.check(c.Apply(c.t.Context(), []byte(manifest)))
}

// helm installs or upgrades the chart, and returns the notes. Each argument is a value, as key=value, or a flag.
func (c *cluster) helm(arguments ...string) string {
	c.t.Helper()
	notes, err := c.Helm(c.t.Context(), deploy.Path(c.t, "deploy/chart"), append([]string{"--timeout=" + patience.String()}, arguments...)...)
	c.check(err)
	return notes
}

// awaitInstall waits until both programs have rolled out and pods are being wired.
func (c *cluster) awaitInstall() {
	c.t.Helper()
	c.awaitAgents()
	c.awaitWebhooks()
}

func (c *cluster) awaitAgents() {
	c.t.Helper()
	c.await("the agents", func() error {
		set, err := c.Client.AppsV1().DaemonSets(system).Get(c.t.Context(), "podcreds-agent", metav1.GetOptions{})
		if err != nil {
			return err
		}
		s := set.Status
		if want := s.DesiredNumberScheduled; s.ObservedGeneration != set.Generation || want == 0 || s.UpdatedNumberScheduled != want ||
			s.NumberAvailable != want || len(c.pods(system, agents+",podcreds.io/nodes=standard")) != int(want) {
			return fmt.Errorf("status %+v", s)
		}
		return nil
	})
}

func (c *cluster) awaitWebhooks() {
	c.t.Helper()
	c.await("the webhooks", func() error {
		deployment, err := c.Client.AppsV1().Deployments(system).Get(c.t.Context(), "podcreds-webhook", metav1.GetOptions{})
		if err != nil {
			return err
		}
		s := deployment.Status
		if want := *deployment.Spec.Replicas; s.ObservedGeneration != deployment.Generation || s.UpdatedReplicas != want ||
			s.ReadyReplicas != want || len(c.pods(system, webhooks)) != int(want) {
			return fmt.Errorf("status %+v", s)
		}
		return c.admitsWired(c.t.Context())
	})
}

// admitsWired sends a late-bound pod through admission, without storing it.
func (c *cluster) admitsWired(ctx context.Context) error {
	pod := c.pod(metav1.NamespaceDefault, "trial")
	pod.Labels[lateBinding] = "true"
	pod, err := c.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err == nil && credentialsURL(pod) == "" {
		return errors.New("a late-bound pod was admitted unwired")
	}
	return err
}

// awaitMirror waits until the mirror holds an association with the text in its role or account.
func (c *cluster) awaitMirror(text string) {
	c.t.Helper()
	c.await("the mirror", func() error {
		list, err := c.Client.RESTClient().Get().AbsPath("/apis/podcreds.io/v1alpha1/mirroredassociations").DoRaw(c.t.Context())
		return errors.Join(err, contains(string(list), text))
	})
}

func (c *cluster) describeFailure() {
	if !c.t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c.t.Log(c.Describe(ctx))
	logs, err := c.Run(ctx, "kubectl", "logs", "-n", system, "-l", "app.kubernetes.io/name", "--prefix", "--tail=25", "--ignore-errors")
	c.t.Log(logs, err)
}
