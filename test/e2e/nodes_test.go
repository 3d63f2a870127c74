//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/nodes"
)

const computeType = "eks.amazonaws.com/compute-type"

// job runs whoami once on a node, through the scheduler, and returns its pod.
func (c *cluster) job(name string, node *nodes.Node, annotations map[string]string) *corev1.Pod {
	c.t.Helper()
	c.AWS.Associate(c.namespace(name), "default", name)
	pod := c.pod(name, "job", "workload", "whoami")
	pod.Annotations, pod.Spec.NodeSelector = annotations, map[string]string{corev1.LabelHostname: node.Name}
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "job"}, Spec: batchv1.JobSpec{BackoffLimit: new(int32(0))}}
	job.Spec.Template, _ = template(pod, corev1.RestartPolicyNever)
	c.awaitMirror(name)
	_, err := c.Client.BatchV1().Jobs(name).Create(c.t.Context(), job, metav1.CreateOptions{})
	c.check(err)
	return &c.awaitPods(name, "app=job", 1, func(*corev1.Pod) bool { return true })[0]
}

// TestAwkwardNodes gives each case a node of its own in one cluster.
func TestAwkwardNodes(t *testing.T) {
	t.Parallel()
	c := installed(t, "agent.hybrid.enabled=true", "agent.hybrid.credentialsDirectory=/var/lib/hybrid")
	for name, test := range map[string]func(*cluster){
		"no IPv6 and the health port taken": noIPv6AndHealthPortTaken,
		"port 80 redirected":                port80Redirected,
		"Job behind the start-up taint":     jobBehindTaint,
		"Job behind the start gate":         jobBehindGate,
		"hybrid":                            hybridNode,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(c.in(t))
		})
	}
}

func noIPv6AndHealthPortTaken(c *cluster) {
	node := c.boot(nodes.NodeConfig{CNI: true, KubeProxy: true, NoIPv6: true})
	c.occupy(node, "127.0.0.1:2713")
	c.join(node)
	agent := c.awaitPod(c.agentOn(node.Name), ready)
	c.expectWorks("no-ipv6", node.Name)
	logs := c.logs(agent)
	for _, warning := range []string{"IPv6 is not available", "cannot listen"} {
		if count := strings.Count(logs, `"level":"WARN","msg":"`+warning); count != 1 {
			c.t.Errorf("%d warnings say %q, want 1:\n%s", count, warning, logs)
		}
	}
}

func port80Redirected(c *cluster) {
	const rule = " -p tcp --dport 80 -j REDIRECT --to-ports 8080"
	node := c.boot(workingNode)
	c.occupy(node, ":8080")
	c.onNode(node, "iptables -t nat -A PREROUTING"+rule, "iptables -t nat -A OUTPUT"+rule)
	c.join(node)
	agent := c.agentOn(node.Name)
	c.awaitEvent(agent, "a redirect")
	// The same check that the kubelet would restart it for.
	c.kubectl(append([]string{"exec", "-n", system, agent.Name, "--"}, agent.Spec.Containers[0].LivenessProbe.Exec.Command...)...)
	if ready(c.agentOn(node.Name)) {
		c.t.Fatal("the agent is Ready behind a redirect")
	}
	c.onNode(node, "iptables -t nat -D PREROUTING"+rule, "iptables -t nat -D OUTPUT"+rule)
	if now := c.awaitPod(agent, ready); restarts(now) > 0 {
		c.t.Errorf("the agent restarted %d times", restarts(now))
	}
	c.expectWorks("redirect-gone", node.Name)
}

func jobBehindTaint(c *cluster) {
	taint := corev1.Taint{Key: "podcreds.io/agent-not-ready", Effect: corev1.TaintEffectNoSchedule}
	node := c.boot(nodes.NodeConfig{CNI: true, KubeProxy: true, Taints: []corev1.Taint{taint}})
	release := c.occupy(node, ":80")
	c.join(node)
	tainted := func() bool {
		now, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), node.Name, metav1.GetOptions{})
		c.check(err)
		return slices.ContainsFunc(now.Spec.Taints, func(t corev1.Taint) bool { return t.Key == taint.Key })
	}
	c.awaitEvent(c.agentOn(node.Name), "standing by")
	pod := c.job("tainted", node, nil)
	c.awaitEvent(pod, "untolerated taint")
	if !tainted() {
		c.t.Fatal("the taint went while the agent was running but not serving")
	}

	release()
	took := c.await("the taint to go", func() error {
		if tainted() {
			return errors.New("it is there")
		}
		return nil
	})
	c.expectRole(pod, "tainted")
	measured(c.t, "a free port to the taint's removal %s", took)
}

func jobBehindGate(c *cluster) {
	// The label keeps the agent away, as it does on Auto Mode, until the Job has started.
	node := c.boot(nodes.NodeConfig{CNI: true, KubeProxy: true, Labels: map[string]string{computeType: "auto"}})
	c.join(node)
	pod := c.awaitPod(c.job("early", node, map[string]string{startGate: "5m"}), func(pod *corev1.Pod) bool {
		return len(pod.Status.InitContainerStatuses) == 1 && pod.Status.InitContainerStatuses[0].State.Running != nil
	})
	if slices.ContainsFunc(c.pods(system, agents), func(agent corev1.Pod) bool { return agent.Spec.NodeName == node.Name }) {
		c.t.Fatal("an Auto Mode node has our agent")
	}
	start := time.Now()
	c.kubectl("label", "node", node.Name, computeType+"-")
	c.expectRole(pod, "early")
	measured(c.t, "the agent's scheduling to the Job's success %s", since(start))
}

func hybridNode(c *cluster) {
	node := c.boot(nodes.NodeConfig{CNI: true, KubeProxy: true, Labels: map[string]string{computeType: "hybrid"}})
	c.onNode(node, "mkdir /var/lib/hybrid")
	c.join(node)
	agent := c.agentOn(node.Name)
	c.awaitEvent(agent, "Startup probe failed")

	role := c.AWS.PutRole(awsemu.Role{ARN: "hybrid-node", Allow: []string{awsemu.AssumeRoleForPodIdentity}})
	session := c.AWS.Login(role)
	_, err := node.Run(c.t.Context(), "sh", "-c", `printf %s "$1" >/var/lib/hybrid/new && mv /var/lib/hybrid/new /var/lib/hybrid/credentials`, "sh",
		fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = %s\naws_session_token = %s\n",
			session.AccessKeyID, session.SecretAccessKey, session.SessionToken))
	c.check(err)
	c.awaitPod(agent, ready)
	c.expectWorks("hybrid", node.Name)
	if c.AWS.Count(func(call awsemu.Call) bool { return call.Namespace == "hybrid" && call.Caller == role }) == 0 {
		c.t.Error("the agent did not sign with the node's file")
	}
}

func TestAnotherAgentPort(t *testing.T) {
	t.Parallel()
	c := installed(t)
	// With the agent on port 80, which it does not reserve, the scheduler still places an ingress controller.
	// This one answers every path with success, so it would pass a probe in the agent's place.
	ingress := c.pod(metav1.NamespaceDefault, "ingress", "busybox", "nc", "-ll", "-p", "8080", "-e", "sh", "-c",
		`while read -r line && [ ${#line} -gt 1 ]; do :; done; printf 'HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nthe ingress'`)
	ingress.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 8080, HostPort: 80}}
	ingress = c.awaitPod(c.create(ingress), running)
	captured := c.awaitPod(c.agentOn(ingress.Spec.NodeName), func(agent *corev1.Pod) bool { return !ready(agent) })
	c.awaitLog(captured, "move the agent to another port")

	c.helm("agent.port=2780")
	c.awaitInstall()
	if got, want := c.expectWorks("moved", ingress.Spec.NodeName), "http://169.254.170.23:2780/v1/credentials"; got != want {
		t.Errorf("the pod's URL is %q, want %q", got, want)
	}
	// The webhook's own wiring has moved too, or it could not list this.
	c.awaitMirror("moved")
	for _, node := range c.Nodes() {
		if node.Name == ingress.Spec.NodeName {
			c.check(contains(c.scrape(node.Address, 80), "the ingress"))
		}
	}
}
