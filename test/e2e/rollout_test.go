//go:build e2e

package e2e

import (
	"bytes"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/wait"
)

// startLoad fetches credentials from a pod on each node, until the function that it returns checks that none was lost.
func (c *cluster) startLoad() (finish func(what string)) {
	c.t.Helper()
	c.AWS.Associate(c.namespace("load", lateBinding+"=true"), "default", "load")
	var pods []*corev1.Pod
	for _, node := range c.Nodes() {
		pod := c.pod("load", node.Name, "workload", "load")
		pod.Spec.NodeName = node.Name
		pods = append(pods, c.create(pod))
	}
	for _, pod := range pods {
		c.awaitLog(pod, "started")
	}
	return func(what string) {
		c.t.Helper()
		for _, pod := range pods {
			// The pod may end before the command has returned.
			_, _ = c.Run(c.t.Context(), "kubectl", "exec", "-n", "load", pod.Name, "--", "touch", "/stop")
			logs := strings.TrimSpace(c.logs(c.awaitPod(pod, ended)))
			if !strings.HasSuffix(logs, " lost 0") {
				c.t.Errorf("%s lost requests:\n%s", pod.Name, logs)
			}
			measured(c.t, "%s, %s: %s", what, pod.Name, logs[strings.LastIndex(logs, "\n")+1:])
		}
	}
}

func names(pods []corev1.Pod) []string {
	var found []string
	for _, pod := range pods {
		found = append(found, pod.Name)
	}
	return found
}

func TestAgentRollouts(t *testing.T) {
	t.Parallel()
	c := installed(t)
	finish := c.startLoad()
	start := time.Now()
	for round := range 3 {
		old := names(c.pods(system, agents))
		c.helm(fmt.Sprintf("agent.podAnnotations.round=r%d", round))
		c.awaitAgents()
		if now := names(c.pods(system, agents)); slices.ContainsFunc(now, func(name string) bool { return slices.Contains(old, name) }) {
			t.Fatalf("the agents were %v and are %v", old, now)
		}
	}
	finish(fmt.Sprintf("three rollouts in %s", since(start)))
	for _, node := range c.Nodes() {
		c.await("the new agent's metrics", func() error { return contains(c.scrape(node.Address, agentMetricsPort), "podcreds_agent_ready 1") })
	}
}

func TestBrokenAgentStallsTheRollout(t *testing.T) {
	t.Parallel()
	c := installed(t)
	finish := c.startLoad()
	old := names(c.pods(system, agents))
	for _, broken := range []struct {
		name, value string
		stalled     func(*corev1.Pod) bool
	}{
		// This one listens beside the old agent, and could not serve a single new pod.
		{"no-node-role", "--set-string=agent.extraEnv[2].name=AWS_EC2_METADATA_DISABLED,agent.extraEnv[2].value=true", func(pod *corev1.Pod) bool {
			return running(pod) && time.Since(pod.Status.StartTime.Time) > 20*time.Second
		}},
		{"crashing", "agent.extraArgs={--no-such-flag}", func(pod *corev1.Pod) bool { return restarts(pod) > 0 }},
	} {
		c.helm("agent.podLabels.broken="+broken.name, broken.value)
		pod := c.awaitPods(system, "broken="+broken.name, 1, broken.stalled)[0]
		now := c.awaitPods(system, agents+",!broken", 2, func(pod *corev1.Pod) bool { return ready(pod) && pod.DeletionTimestamp == nil })
		if ready(&pod) || !slices.Equal(names(now), old) {
			t.Fatalf("%s: Ready %t; the working agents were %v and are %v", broken.name, ready(&pod), old, names(now))
		}
		c.expectWorks(broken.name, pod.Spec.NodeName)
	}
	c.helm()
	c.awaitAgents()
	finish("two broken versions and the way back")
}

// createPods creates associated pods that never run, until the function that it returns checks that each was wired.
func (c *cluster) createPods() (finish func(what string)) {
	c.t.Helper()
	c.AWS.Associate(c.namespace("steady"), "default", "steady")
	c.awaitMirror("steady")
	ctx, cancel := context.WithCancel(c.t.Context())
	var group sync.WaitGroup
	var created int
	var missed error
	group.Go(func() {
		for ; wait.Sleep(ctx, 100*time.Millisecond) == nil; created++ {
			pod := c.pod("steady", fmt.Sprintf("pod-%d", created))
			pod.Spec.SchedulerName = "none"
			pod, err := c.Client.CoreV1().Pods("steady").Create(c.t.Context(), pod, metav1.CreateOptions{})
			if err == nil && credentialsURL(pod) == "" {
				err = fmt.Errorf("%s was not wired, at %s", pod.Name, time.Now().Format(time.TimeOnly))
			}
			missed = errors.Join(missed, err)
		}
	})
	c.t.Cleanup(group.Wait)
	return func(what string) {
		c.t.Helper()
		cancel()
		group.Wait()
		if missed != nil || created == 0 {
			c.t.Fatalf("of %d pods: %v", created, missed)
		}
		measured(c.t, "%s: %d pods, none missed", what, created)
	}
}

func (c *cluster) caBundle() []byte {
	c.t.Helper()
	config, err := c.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(c.t.Context(), "podcreds", metav1.GetOptions{})
	c.check(err)
	return config.Webhooks[0].ClientConfig.CABundle
}

func TestWebhookRolloutAndCARotation(t *testing.T) {
	t.Parallel()
	const shortLived = "webhook.extraArgs={--certificate-lifetime=1m}"
	c := installed(t, shortLived)
	first, _ := pem.Decode(c.caBundle())
	if first == nil {
		t.Fatal("the configuration has no CA")
	}
	finish := c.createPods()

	start := time.Now()
	c.helm(shortLived, "webhook.podLabels.round=second")
	c.awaitPods(system, webhooks+",round=second", 2, ready)
	c.awaitWebhooks()
	rollout := since(start)
	c.await("the first CA to leave the bundle", func() error {
		if bytes.Contains(c.caBundle(), pem.EncodeToMemory(first)) {
			return errors.New("it is still there")
		}
		return nil
	})
	// The API server has a new bundle now, and so makes new connections.
	c.check(wait.Sleep(t.Context(), 2*time.Second))
	finish(fmt.Sprintf("a rollout in %s and a CA rotation", rollout))
}
