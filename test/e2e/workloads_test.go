//go:build e2e

package e2e

import (
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// expectCLIBeforeAssociation runs the real AWS CLI once, and associates its account only after AWS has refused it.
func (c *cluster) expectCLIBeforeAssociation(name, wantURL string) {
	c.t.Helper()
	prefix, err := tools.Install(c.t.Context(), "clients")
	c.check(err)
	pod := c.pod(c.namespace(name, lateBinding+"=true"), "cli", filepath.Join(prefix, "bin", "aws"), "sts", "get-caller-identity")
	// The CLI is not in the image. It runs from this machine's files, with its loader.
	for _, path := range []string{prefix, "/lib", "/lib64", "/usr"} {
		mountHostPath(pod, path, true)
	}
	pod = c.create(pod)
	if got := credentialsURL(pod); got != wantURL {
		c.t.Fatalf("the pod's URL is %q, want %q", got, wantURL)
	}
	c.awaitRefusal(pod)
	start := time.Now()
	c.AWS.Associate(name, "default", name)
	c.expectRole(pod, name)
	measured(c.t, "association to the pod's success %s", since(start))
}

func TestCLIBeforeItsAssociation(t *testing.T) {
	t.Parallel()
	shared(t).expectCLIBeforeAssociation("cli-ipv4", "http://169.254.170.23/v1/credentials")
}

func TestStartGateUnderRestrictedSecurityAndQuota(t *testing.T) {
	t.Parallel()
	c := shared(t)
	namespace := c.namespace("gated", lateBinding+"=true", "pod-security.kubernetes.io/enforce=restricted")
	c.kubectl("create", "quota", "all", "-n", namespace, "--hard=requests.cpu=1,limits.cpu=1,requests.memory=1Gi,limits.memory=1Gi")
	c.kubectl("wait", "quota/all", "-n", namespace, "--for=jsonpath={.status.used}", "--timeout", patience.String())
	restricted := func(name string) *corev1.Pod {
		pod := c.pod(namespace, name, "workload", "whoami")
		// No fsGroup: the token must be readable as it is.
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{
			RunAsUser: new(int64(65534)), RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
		size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("200m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
		main := &pod.Spec.Containers[0]
		main.Resources = corev1.ResourceRequirements{Requests: size, Limits: size}
		main.SecurityContext = &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}}
		return pod
	}
	gated := restricted("gated")
	gated.Annotations[startGate] = "5m"
	gated, bare := c.create(gated), c.create(restricted("bare"))
	if gated.Status.QOSClass != corev1.PodQOSGuaranteed {
		t.Errorf("the gate made the pod %s", gated.Status.QOSClass)
	}

	c.awaitRefusal(gated)
	c.check(wait.Sleep(t.Context(), 30*time.Second))
	if phase := c.awaitPod(bare, ended).Status.Phase; phase != corev1.PodFailed {
		t.Fatalf("with no gate and no association the client ended as %s", phase)
	}
	start := time.Now()
	c.AWS.Associate(namespace, "default", "gated")
	c.expectRole(gated, "gated")
	measured(t, "association, 30 s late, to the pod's success %s", since(start))
}
