//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/webhook/podgen"
)

const relay = "podcreds.io/relay"

func TestDebugContainers(t *testing.T) {
	t.Parallel()
	c := shared(t)
	namespace := c.namespace("debugged")
	c.AWS.Associate(namespace, "default", "debugged")
	for name, relayed := range map[string]string{"direct": "false", "relayed": "true"} {
		pod := c.pod(namespace, name)
		pod.Annotations[relay] = relayed
		c.awaitPod(c.create(pod), running)
		args := []string{"debug", "-n", namespace, name, "--profile=general", "--container=debugger", "--target=main", "--image", workloadImage}
		for _, v := range c.AWSEnv(false) {
			args = append(args, "--env", v.Name+"="+v.Value)
		}
		c.kubectl(append(args, "--", "workload", "whoami")...)
		c.await("the debugger's identity", func() error {
			logs, _ := c.Run(t.Context(), "kubectl", "logs", "-n", namespace, name, "-c", "debugger")
			return contains(logs, ":assumed-role/debugged/")
		})
	}
}

func TestRelayLetsARestrictedPodFinish(t *testing.T) {
	t.Parallel()
	c := shared(t)
	namespace := c.namespace("relayed", "pod-security.kubernetes.io/enforce=restricted")
	c.AWS.Associate(namespace, "default", "relayed")
	pod := c.pod(namespace, "job", "workload", "whoami")
	pod.Annotations[relay], pod.Annotations[startGate] = "true", "5m"
	pod.Spec.Containers[0].SecurityContext = podgen.Restricted(1000500000)
	pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse("200m"), "memory": resource.MustParse("16Mi")}
	c.expectRole(c.create(pod), "relayed")
}

// It has its own cluster, for a pattern of every namespace, a node with no agent and a kubelet to restart.
func TestPatternsFargateAndOldBotocore(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.GrantWebhook()
	fargate := workingNode
	fargate.Labels = map[string]string{"eks.amazonaws.com/compute-type": "fargate"}
	fargate.Taints = []corev1.Taint{{Key: "eks.amazonaws.com/compute-type", Value: "fargate", Effect: corev1.TaintEffectNoSchedule}}
	ec2, agentless := c.boot(workingNode), c.boot(fargate)
	c.join(ec2, agentless)
	c.helm()
	c.awaitInstall()
	t.Run("patterns", func(t *testing.T) { c.in(t).expectPatternsToCover() })
	t.Run("Fargate", func(t *testing.T) { c.in(t).expectNoAgentNeeded(agentless) })
	t.Run("botocore", func(t *testing.T) { c.in(t).expectOldBotocoreAcrossARotation(ec2) })
}

func (c *cluster) expectOldBotocoreAcrossARotation(node *nodes.Node) {
	t := c.t
	prefix, err := tools.Install(t.Context(), "old-clients")
	c.check(err)
	root, err := tools.Root()
	c.check(err)
	script := filepath.Join(root, "test", "clients", "old")
	namespace := c.namespace("old")
	c.AWS.Associate(namespace, "default", "before")
	pod := c.pod(namespace, "botocore")
	pod.Annotations[relay] = "true"
	for _, path := range []string{prefix, script, "/lib", "/lib64", "/usr"} {
		mountHostPath(pod, path, true)
	}
	pod = c.awaitPod(c.create(pod), running)
	expect := func(role string) {
		c.await("botocore to get "+role, func() error {
			out, _ := c.Run(t.Context(), "kubectl", "exec", "-n", namespace, pod.Name, "-c", "main", "--", "sh", "-c", "echo | "+prefix+"/bin/python "+script+"/client.py")
			return contains(out, ":assumed-role/"+role+"/")
		})
	}
	tokens := func() map[string]bool {
		seen := map[string]bool{}
		for _, call := range c.AWS.Calls(awsemu.AssumeRoleForPodIdentity) {
			if call.PodUID == string(pod.UID) {
				seen[call.TokenID] = true
			}
		}
		return seen
	}
	expect("before")

	// A kubelet rotates a token after 8 minutes at the earliest, or when it has restarted.
	file := "/var/lib/kubelet/pods/" + string(pod.UID) + "/volumes/kubernetes.io~projected/eks-pod-identity-token/eks-pod-identity-token"
	first, err := node.Run(t.Context(), "cksum", file)
	c.check(errors.Join(err, node.RestartKubelet()))
	c.await("a new token", func() error {
		if now, err := node.Run(t.Context(), "cksum", file); err != nil || now == first {
			return errors.Join(errors.New("it is the first"), err)
		}
		return nil
	})
	expect("before")
	c.AWS.Associate(namespace, "default", "after")
	expect("after")
	if seen := tokens(); len(seen) < 2 {
		t.Errorf("AWS saw only the tokens %v", seen)
	}
}

func (c *cluster) expectNoAgentNeeded(node *nodes.Node) {
	namespace := c.namespace("fargate")
	role := c.AWS.PutRole(awsemu.Role{ARN: "fargate-plain", TrustAccounts: []string{namespace + "/*"}, TrustAudience: podidentity.Audience})
	target := c.AWS.PutRole(awsemu.Role{ARN: "fargate-target", TrustRoles: []string{role}})
	pods := map[string]*corev1.Pod{}
	for name, more := range map[string]string{"plain": "", "target": fmt.Sprintf("targetRoleArn: %q", target)} {
		c.kubectl("create", "serviceaccount", "-n", namespace, name)
		c.apply(fmt.Sprintf(`{apiVersion: podcreds.io/v1alpha1, kind: Association, metadata: {namespace: %s, name: %s}, spec: {roleArn: %q, %s}}`, namespace, name, role, more))
		pod := c.pod(namespace, name, "workload", "whoami")
		pod.Labels["eks.amazonaws.com/fargate-profile"] = "all"
		pod.Spec.ServiceAccountName, pod.Spec.SchedulerName, pod.Spec.NodeName = name, "fargate-scheduler", node.Name
		pods[name] = c.create(pod)
	}
	for name, pod := range pods {
		c.expectRole(pod, "fargate-"+name)
	}
	for _, agent := range c.pods(system, agents) {
		if agent.Spec.NodeName == node.Name {
			c.t.Error("the node has an agent")
		}
	}
}

func (c *cluster) expectPatternsToCover() {
	role := c.AWS.PutRole(awsemu.Role{ARN: "preview-api", TrustAccounts: []string{"preview-*/api"}, TrustAudience: podidentity.Audience})
	c.apply(`{apiVersion: podcreds.io/v1alpha1, kind: ClusterAssociation, metadata: {name: previews},
spec: {namespaces: ["*"], serviceAccounts: [api], roleArn: "` + strings.TrimSuffix(role, "api") + `${serviceAccount}"}}`)
	create := func(namespace, account string) *corev1.Pod {
		c.apply(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}\n---\n{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %[1]s, name: %s}}", namespace, account))
		pod := c.pod(namespace, account, "workload", "whoami")
		pod.Spec.ServiceAccountName = account
		return c.create(pod)
	}
	c.expectRole(create("preview-7", "api"), "preview-api")
	for _, pod := range []*corev1.Pod{create("preview-7", "other"), create(system, "api")} {
		if pod.Annotations["podcreds.io/wired"] != "" || credentialsURL(pod) != "" {
			c.t.Errorf("%s/%s was changed", pod.Namespace, pod.Name)
		}
	}
	c.kubectl("wait", "clusterassociation/previews", "--for=jsonpath={.status.serviceAccounts}=1", "--timeout", patience.String())
}
