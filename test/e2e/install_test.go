//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/wait"
)

// occupy serves "occupied" at an address of a node, until release is called.
func (c *cluster) occupy(node *nodes.Node, address string) (release func()) {
	c.t.Helper()
	listener, err := node.Listen(c.t.Context(), address)
	c.check(err)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "occupied") })}
	go func() { _ = server.Serve(listener) }()
	release = func() { _ = server.Close() }
	c.t.Cleanup(release)
	return release
}

// getOn makes a request from a node, and returns the body or the error's text.
func getOn(ctx context.Context, node *nodes.Node, url, token string) string {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err.Error()
	}
	request.Header.Set("Authorization", token)
	client := &http.Client{Transport: &http.Transport{DialContext: node.Dial, DisableKeepAlives: true}, Timeout: 30 * time.Second}
	response, err := client.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return string(body)
}

func (c *cluster) onNode(node *nodes.Node, commands ...string) {
	c.t.Helper()
	for _, command := range commands {
		_, err := node.Run(c.t.Context(), strings.Fields(command)...)
		c.check(err)
	}
}

func (c *cluster) token(pod *corev1.Pod) string {
	c.t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences:      []string{awsemu.PodIdentityAudience},
		BoundObjectRef: &authenticationv1.BoundObjectReference{Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	request, err := c.Client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(c.t.Context(), pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	c.check(err)
	return request.Status.Token
}

func TestTakeOverFromAnotherAgent(t *testing.T) {
	t.Parallel()
	const url = "http://169.254.170.23/v1/credentials"
	c := newCluster(t)
	node := c.boot(workingNode)
	// What the AWS agent holds.
	c.onNode(node, "ip link add pod-id-link0 up type bridge", "ip address add 169.254.170.23/32 dev pod-id-link0")
	release := c.occupy(node, "169.254.170.23:80")
	c.occupy(node, "127.0.0.1:2703")
	c.occupy(node, ":2705")
	c.join(node)
	c.AWS.Associate(c.namespace("apps"), "default", "apps")
	token := c.token(c.awaitPod(c.create(c.pod("apps", "resident")), running))

	c.helm()
	agent := c.agentOn(node.Name)
	c.awaitEvent(agent, "standing by: another process holds 169.254.170.23:80")
	if got := getOn(t.Context(), node, url, token); got != "occupied" || ready(c.agentOn(node.Name)) {
		t.Fatalf("on standby the agent is Ready, or the address answers %.40q", got)
	}

	release()
	start := time.Now()
	c.check(wait.Until(t.Context(), "credentials", func() error { return contains(getOn(t.Context(), node, url, token), "AccessKeyId") }))
	measured(t, "the other process's end to credentials %s", time.Since(start).Round(time.Millisecond))
	if now := c.awaitPod(agent, ready); restarts(now) > 0 {
		t.Errorf("the agent restarted %d times", restarts(now))
	}
}

// TestOneNode follows one install through its life.
func TestOneNode(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.GrantWebhook()
	node := c.boot(workingNode)
	c.join(node)
	start := time.Now()
	c.check(contains(c.helm("--wait"), "The webhook has one replica"))
	measured(t, "helm install --wait %s", since(start))

	t.Run("the agent keeps one capability", func(t *testing.T) {
		// The node's /proc shows only its own processes.
		script := `cd "$(dirname "$(grep -lsxz server /proc/[0-9]*/cmdline)")" && grep -h CapPrm task/*/status | sort -u`
		got, err := node.Run(t.Context(), "sh", "-c", script)
		if want := "CapPrm:\t0000000000000400"; err != nil || got != want {
			t.Errorf("its threads have %q (%v), want only NET_BIND_SERVICE", got, err)
		}
	})

	t.Run("a deleted Secret", func(t *testing.T) {
		c := c.in(t)
		c.kubectl("delete", "secret", "-n", system, "podcreds-webhook-tls")
		c.kubectl("delete", "pods", "-n", system, "-l", webhooks)
		c.awaitWebhooks()
		c.helm()
		c.kubectl("wait", "-n", system, "secret/podcreds-webhook-tls", `--for=jsonpath={.data.tls\.crt}`, "--timeout", patience.String())
	})

	t.Run("neighbours are noticed", func(t *testing.T) {
		c := c.in(t)
		for kind, name := range map[string]string{"Deployment": "aws-load-balancer-controller", "DaemonSet": "secrets-store-csi-driver-provider-aws"} {
			c.apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: %s, namespace: kube-system}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template: {metadata: {labels: {app: %[2]s}}, spec: {hostNetwork: true, nodeSelector: {none: none}, containers: [{name: main, image: none}]}}`, kind, name))
		}
		notes := c.helm("--dry-run=server", "agent.port=2780", "region=us-iso-east-1")
		for _, text := range []string{"listens on 9443", "always calls the agent on port 80", "CA roots of its own"} {
			c.check(contains(notes, text))
		}
	})

	t.Run("IPv6", func(t *testing.T) {
		c := c.in(t)
		c.helm("ipFamily=ipv6")
		c.awaitInstall()
		c.expectCLIBeforeAssociation("cli-ipv6", "http://[fd00:ec2::23]/v1/credentials")
	})

	t.Run("no EKS", func(t *testing.T) {
		c := c.in(t)
		c.helm("clusterName=", "tokenAudience="+awsemu.IRSAAudience)
		c.awaitInstall()
		eksCalls := func() int {
			return len(c.AWS.Calls(awsemu.AssumeRoleForPodIdentity, awsemu.ListAssociations, awsemu.DescribeAssociation))
		}
		before := eksCalls()
		role := c.AWS.PutRole(awsemu.Role{ARN: "declared", TrustAccounts: []string{"declared/default"}, TrustAudience: awsemu.IRSAAudience})
		c.apply(fmt.Sprintf(
			`{"apiVersion": "podcreds.io/v1alpha1", "kind": "Association", "metadata": {"namespace": %q, "name": "default"}, "spec": {"roleArn": %q}}`,
			c.namespace("declared"), role))
		c.kubectl("wait", "-n", "declared", "association/default", "--for=jsonpath={.status.conditions}", "--timeout", patience.String())
		c.expectRole(c.create(c.pod("declared", "whoami", "workload", "whoami")), "declared")
		if calls := eksCalls() - before; calls > 0 {
			t.Errorf("podcreds made %d calls to EKS", calls)
		}
	})

	t.Run("uninstall", func(t *testing.T) {
		c := c.in(t)
		_, err := c.Run(t.Context(), "helm", "uninstall", "podcreds", "--namespace", system)
		c.check(err)
		c.awaitPods(system, "app.kubernetes.io/name=podcreds", 0, nil)
		left := c.kubectl("get", "mutatingwebhookconfigurations,clusterroles,secrets", "--all-namespaces", "--output", "name")
		if strings.Contains(left, "podcreds") {
			t.Errorf("left behind:\n%s", left)
		}
		if c.admitsWired(t.Context()) == nil {
			t.Error("pods are still being wired")
		}
	})
}
