//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/deploy"
	"podcreds.io/podcreds/test/nodes"
)

const awsNodes = "app=aws-node"

// addonValues is the part of the vpc-cni add-on's values that wires aws-node.
type addonValues struct {
	ExtraEnv          []corev1.EnvVar
	ExtraVolumes      []corev1.Volume
	ExtraVolumeMounts []corev1.VolumeMount
}

// staticWiring is what the Terraform module outputs; TestTerraformBeforeAnyNode uses the output itself.
func staticWiring() addonValues {
	const name, dir = "eks-pod-identity-token", "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"
	token := &corev1.ServiceAccountTokenProjection{Audience: awsemu.PodIdentityAudience, Path: name}
	return addonValues{
		ExtraEnv: []corev1.EnvVar{
			{Name: "AWS_CONTAINER_CREDENTIALS_FULL_URI", Value: "http://169.254.170.23/v1/credentials"},
			{Name: "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Value: dir + "/" + name},
		},
		ExtraVolumes: []corev1.Volume{{Name: name, VolumeSource: corev1.VolumeSource{
			Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}}},
		}}},
		ExtraVolumeMounts: []corev1.VolumeMount{{Name: name, MountPath: dir}},
	}
}

func (c *cluster) installCNI(values addonValues) {
	c.t.Helper()
	pod := c.pod(system, "aws-node", "workload", "aws-node")
	pod.Labels["app.kubernetes.io/name"] = "aws-node"
	pod.Spec.ServiceAccountName, pod.Spec.HostNetwork = "aws-node", true
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod.Spec.Volumes = values.ExtraVolumes
	main := &pod.Spec.Containers[0]
	main.Env = slices.Concat(c.AWSEnv(true), values.ExtraEnv, []corev1.EnvVar{
		{Name: "AWS_REGION", Value: awsemu.Region}, {Name: "CLUSTER_NAME", Value: awsemu.Cluster}, {Name: "CNI_DIR", Value: nodes.CNIDir},
	})
	main.VolumeMounts = values.ExtraVolumeMounts
	mountHostPath(pod, nodes.CNIDir, false)
	// The real aws-node is restarted 80 to 90 s after it starts.
	liveness := corev1.Probe{InitialDelaySeconds: 60, PeriodSeconds: 10}
	liveness.Exec, liveness.TimeoutSeconds = &corev1.ExecAction{Command: []string{"test", "-e", "/up"}}, 10
	main.LivenessProbe = &liveness
	main.ReadinessProbe = &corev1.Probe{ProbeHandler: liveness.ProbeHandler, PeriodSeconds: 2, TimeoutSeconds: 10}

	// The add-on's values do not reach the real pod's other two containers.
	main.Name = "aws-node"
	pod.Spec.InitContainers = []corev1.Container{{Name: "aws-vpc-cni-init", Image: main.Image, Command: []string{"true"}}}
	pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "aws-eks-nodeagent", Image: main.Image, Command: []string{"sleep", "3600"}})
	pod.Annotations["kubectl.kubernetes.io/default-container"] = "aws-node"

	meta := metav1.ObjectMeta{Name: "aws-node"}
	_, err := c.Client.CoreV1().ServiceAccounts(system).Create(c.t.Context(), &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{})
	c.check(err)
	set := &appsv1.DaemonSet{ObjectMeta: meta}
	set.Spec.Template, set.Spec.Selector = template(pod, corev1.RestartPolicyAlways)
	_, err = c.Client.AppsV1().DaemonSets(system).Create(c.t.Context(), set, metav1.CreateOptions{})
	c.check(err)
}

// cniRole may make the stand-in's call, which the node role may not.
func (c *cluster) cniRole() string {
	return c.AWS.PutRole(awsemu.Role{ARN: "vpc-cni", TrustPodIdentity: true, Allow: []string{awsemu.ListAssociations}})
}

func (c *cluster) associateCNIAndWebhook() {
	c.AWS.Associate(system, "aws-node", c.cniRole())
	c.GrantWebhook()
}

// bootCold boots two nodes with no CNI, kube-proxy or DNS.
func (c *cluster) bootCold() []*nodes.Node {
	c.t.Helper()
	return []*nodes.Node{c.boot(nodes.NodeConfig{}), c.boot(nodes.NodeConfig{})}
}

func (c *cluster) awaitNodes() {
	c.t.Helper()
	c.await("Ready nodes", func() (err error) {
		for _, node := range c.Nodes() {
			err = errors.Join(err, node.Ready(c.t.Context()))
		}
		return err
	})
}

// cniHistory says how aws-node came to work.
func (c *cluster) cniHistory(first []corev1.Pod) (history string, replaced bool) {
	c.t.Helper()
	var steps []string
	for _, pod := range c.awaitPods(system, awsNodes, 2, ready) {
		switch {
		case first != nil && !slices.ContainsFunc(first, func(old corev1.Pod) bool { return old.UID == pod.UID }):
			steps, replaced = append(steps, "replaced"), true
		case restarts(&pod) > 0:
			steps = append(steps, "restarted")
		default:
			steps = append(steps, "first start")
		}
	}
	return strings.Join(steps, ", "), replaced
}

func TestBootstrap(t *testing.T) {
	t.Parallel()
	orders := []string{
		"cni,association,podcreds", "cni,podcreds,association", "podcreds,cni,association",
		"podcreds,association,cni", "association,cni,podcreds", "association,podcreds,cni",
	}
	for _, order := range orders {
		t.Run("static/"+order, func(t *testing.T) {
			t.Parallel()
			bootstrap(t, order, staticWiring())
		})
		t.Run("repaired/"+order, func(t *testing.T) {
			t.Parallel()
			bootstrap(t, order, addonValues{})
		})
	}
}

// bootstrap lets each piece settle before the next comes, so that the order is real.
func bootstrap(t *testing.T, order string, wiring addonValues) {
	c := newCluster(t)
	c.join(c.bootCold()...)
	var first []corev1.Pod
	var last time.Time
	pieces := strings.Split(order, ",")
	for i, piece := range pieces {
		for _, node := range c.Nodes() {
			if node.Ready(t.Context()) == nil {
				t.Fatalf("%s is Ready without %s", node.Name, piece)
			}
		}
		settle := i < len(pieces)-1
		switch piece {
		case "association":
			c.associateCNIAndWebhook()
		case "podcreds":
			if c.helm("apiServer=" + c.URL); settle {
				c.awaitInstall()
			}
		case "cni":
			c.installCNI(wiring)
			first = c.awaitPods(system, awsNodes, 2, func(pod *corev1.Pod) bool { return !settle || running(pod) })
			if settle && wiring.ExtraEnv == nil {
				c.awaitLog(&first[0], "AccessDenied")
			}
		}
		last = time.Now()
	}
	c.awaitNodes()
	took := since(last)
	history, replaced := c.cniHistory(first)
	if unwired := slices.ContainsFunc(first, func(pod corev1.Pod) bool { return credentialsURL(&pod) == "" }); replaced != unwired {
		t.Errorf("aws-node admitted unwired: %t, but replaced: %t", unwired, replaced)
	}
	measured(t, "last piece to Ready nodes %s (aws-node: %s)", took, history)
}

func TestColdStartUnderFail(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.namespace("apps", lateBinding+"=true")
	c.helm("apiServer="+c.URL, "webhook.failurePolicy=Fail")
	c.await("the policy to apply", func() error {
		_, err := c.Client.CoreV1().Pods("apps").Create(t.Context(), c.pod("apps", "early"), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil {
			return errors.New("a pod was admitted with no webhook")
		}
		return contains(err.Error(), "pods.podcreds.io")
	})
	c.associateCNIAndWebhook()
	// Unwired is the hard case: aws-node must get past the policy, and be repaired.
	c.installCNI(addonValues{})
	cold := c.bootCold()

	start := time.Now()
	c.join(cold...)
	c.awaitNodes()
	measured(t, "first kubelet to Ready nodes %s", since(start))
	c.awaitInstall()
	c.expectWorks("after", "node-1")
}

func TestTerraformBeforeAnyNode(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	dir := filepath.Join(deploy.Copy(t), "root")
	c.check(os.CopyFS(dir, os.DirFS("testdata/terraform")))
	admin := c.AWS.Login(c.AWS.PutRole(awsemu.Role{ARN: "admin", Allow: []string{"*"}}))
	values, err := c.Values()
	c.check(err)
	variables, err := json.Marshal(map[string]string{
		"aws_url": c.AWSURL, "access_key": admin.AccessKeyID, "secret_key": admin.SecretAccessKey, "token": admin.SessionToken,
		"kubeconfig": c.Kubeconfig, "endpoint": c.URL, "values_file": values,
		"webhook_role": c.WebhookRole(), "cni_role": c.cniRole(),
	})
	c.check(errors.Join(err, os.WriteFile(filepath.Join(dir, "terraform.tfvars.json"), variables, 0o600)))
	terraform := deploy.Terraform(t, dir)
	terraform("apply", "-auto-approve")

	var wiring addonValues
	c.check(json.Unmarshal([]byte(terraform("output", "-json", "vpc_cni_values")), &wiring))
	c.installCNI(wiring)
	cold := c.bootCold()

	start := time.Now()
	c.join(cold...)
	c.awaitNodes()
	took := since(start)
	history, _ := c.cniHistory(nil)
	measured(t, "first kubelet to Ready nodes %s (aws-node: %s)", took, history)
	c.awaitInstall()
	c.awaitMirror("aws-node")
	c.expectWorks("after", "node-2")
	// Only one of aws-node's three containers is wired, and that is enough.
	c.awaitStatus("unwired", "", "")
	for _, pod := range c.pods(system, awsNodes) {
		if events := c.kubectl("events", "-n", system, "--for", "pod/"+pod.Name); strings.Contains(events, report.ReasonNotWired) {
			t.Errorf("aws-node is reported as not wired:\n%s", events)
		}
	}
	// Exit code 2, and so a failure, if the running webhook's writes show as drift.
	terraform("plan", "-detailed-exitcode")
}
