//go:build e2e && measure

package e2e

import (
	"flag"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/wait"
)

var awsAgent = flag.String("aws-agent", "", "path of a static eks-pod-identity-agent, to compare with")

// awsAgentPod runs the AWS agent beside ours, on other ports, with the probes of its own chart.
func (c *cluster) awsAgentPod(node string) *corev1.Pod {
	pod := c.pod(system, "aws-agent", *awsAgent, "server", "--cluster-name="+awsemu.Cluster, "--bind-hosts=127.0.0.1", "--port=8080")
	pod.Spec.HostNetwork, pod.Spec.NodeName, pod.Spec.ServiceAccountName = true, node, "podcreds-agent"
	mountHostPath(pod, *awsAgent, true)
	probe := func(path string) *corev1.Probe {
		return &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Host: "127.0.0.1", Path: path, Port: intstr.FromInt32(2703)}}, TimeoutSeconds: 10}
	}
	main := &pod.Spec.Containers[0]
	main.Env = append(c.AWSEnv(true), corev1.EnvVar{Name: "AWS_REGION", Value: awsemu.Region})
	main.LivenessProbe, main.ReadinessProbe = probe("/healthz"), probe("/readyz")
	return c.awaitPod(c.create(pod), ready)
}

// TestAgentAtRest measures whole pods by their cgroups, which count the processes of exec probes too.
func TestAgentAtRest(t *testing.T) {
	// The span is a whole number of every probe's period.
	const settle, span = 20 * time.Second, 5 * time.Minute
	c := installed(t)
	pods := map[string]*corev1.Pod{"podcreds": c.agentOn("node-1")}
	if *awsAgent != "" {
		pods["AWS"] = c.awsAgentPod("node-1")
	}
	usage := func() map[string]nodes.Usage {
		all := map[string]nodes.Usage{}
		for name, pod := range pods {
			var err error
			all[name], err = nodes.PodUsage(string(pod.UID))
			c.check(err)
		}
		return all
	}
	c.check(wait.Sleep(t.Context(), settle))
	before := usage()
	c.check(wait.Sleep(t.Context(), span))
	for name, after := range usage() {
		if now := c.awaitPod(pods[name], ready); restarts(now) > 0 {
			t.Errorf("%s restarted", name)
		}
		cpu := (after.CPU - before[name].CPU).Seconds() * 1000 / span.Minutes()
		measured(t, "%s: %.1f ms of CPU a minute, %.1f MiB of anonymous memory", name, cpu, float64(after.Anonymous)/(1<<20))
	}
}
