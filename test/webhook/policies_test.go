package webhook_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
	"podcreds.io/podcreds/test/webhook/podgen"
)

const skipLabel = "eks.amazonaws.com/skip-pod-identity-webhook"

// policy is what a namespace demands of its pods.
type policy struct {
	security string
	// limits are a LimitRange's, in YAML.
	limits string
	// quota is what is left of each kind of CPU and memory.
	quota [2]string
}

// enforce makes a late-binding namespace with the accounts "eks" and "irsa".
func (s scope) enforce(p policy) (namespace string) {
	labels := stack.LateBinding()
	if p.security != "" {
		labels["pod-security.kubernetes.io/enforce"] = p.security
	}
	namespace = s.Namespace(labels)
	s.Account(namespace, "eks", nil)
	s.Account(namespace, "irsa", stack.IRSA("app"))
	shared.AWS.Associate(namespace, "eks", "app")
	// The API server reads both kinds from storage while its cache has none for a namespace.
	if p.limits != "" {
		s.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: range, namespace: ` + namespace + `}, spec: {limits: [` + p.limits + `]}}`)
	}
	if p.quota[0] == "" {
		return namespace
	}
	hard, used := corev1.ResourceList{}, corev1.ResourceList{}
	for _, kind := range []corev1.ResourceName{"requests.", "limits."} {
		for i, name := range []corev1.ResourceName{"cpu", "memory"} {
			hard[kind+name], used[kind+name] = resource.MustParse(p.quota[i]), resource.Quantity{}
		}
	}
	// No controller runs here to fill in the status.
	quotas := shared.Client.CoreV1().ResourceQuotas(namespace)
	quota := &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: "quota"}, Spec: corev1.ResourceQuotaSpec{Hard: hard}}
	quota = ok(quotas.Create(s.t.Context(), quota, metav1.CreateOptions{}))(s.t)
	quota.Status = corev1.ResourceQuotaStatus{Hard: hard, Used: used}
	ok(quotas.UpdateStatus(s.t.Context(), quota, metav1.UpdateOptions{}))(s.t)
	wait.For(s.t, "the quota to apply", func() error {
		if _, err := dryRun(s.t.Context(), shared, sized(namespace, "100", "1Gi")); err == nil || !strings.Contains(err.Error(), "exceeded quota") {
			return errors.Join(errors.New("a larger pod does not exceed it"), err)
		}
		return nil
	})
	return namespace
}

// sized returns a gated, Guaranteed pod that passes restricted Pod Security.
func sized(namespace, cpu, memory string) *corev1.Pod {
	pod := stack.NewPod(namespace, "app", "eks")
	pod.Annotations = map[string]string{"podcreds.io/wait": "60s"}
	c := &pod.Spec.Containers[0]
	c.Resources.Limits = corev1.ResourceList{"cpu": resource.MustParse(cpu), "memory": resource.MustParse(memory)}
	c.SecurityContext = podgen.Restricted(65534)
	return pod
}

// The pods have gRPC probes and native sidecars. The API server drops invented
// fields before admission, so those are in internal/wiring's tests.
func TestPodsThatAreAcceptedUnwiredAreAcceptedWired(t *testing.T) {
	t.Parallel()
	for name, p := range map[string]policy{
		"none":        {},
		"tight quota": {quota: [2]string{"500m", "256Mi"}},
		"minimum":     {security: "restricted", limits: `{type: Container, min: {cpu: 200m, memory: 100Mi}}`},
		"defaults":    {security: "baseline", quota: [2]string{"4", "8Gi"}, limits: `{type: Container, default: {cpu: "2", memory: 4Gi, ephemeral-storage: 2Gi}}`},
		"maximum and ratio": {limits: `{type: Container, max: {cpu: 500m, memory: 256Mi}, maxLimitRequestRatio: {cpu: "2", memory: "2"}},
			{type: Pod, max: {cpu: "1", memory: 512Mi}}`},
	} {
		t.Run(name, func(t *testing.T) {
			namespace := newScope(t).enforce(p)
			var accepted, gated int
			for seed := uint64(len(name) * 1000); accepted < 24; seed++ {
				pod := podgen.Pod(seed)
				pod.Namespace, pod.Spec.ServiceAccountName = namespace, []string{"eks", "eks", "eks", "irsa"}[accepted%4]
				// The API server's own token volume has a random name.
				pod.Spec.AutomountServiceAccountToken = new(false)
				metav1.SetMetaDataLabel(&pod.ObjectMeta, skipLabel, "")
				written, err := dryRun(t.Context(), shared, pod)
				if err != nil {
					continue
				}
				accepted++
				delete(pod.Labels, skipLabel)
				delete(written.Labels, skipLabel)
				admitted, err := dryRun(t.Context(), shared, pod)
				if err != nil {
					t.Fatalf("seed %d: %v", seed, err)
				}
				gated += len(admitted.Spec.InitContainers) - len(written.Spec.InitContainers)
				if problem := podgen.Lost(written, admitted) + podgen.Grown(written, admitted); problem != "" || admitted.Status.QOSClass != written.Status.QOSClass {
					t.Fatalf("seed %d: QoS %s became %s\n%s", seed, written.Status.QOSClass, admitted.Status.QOSClass, problem)
				}
				if again := ok(review(shared.Webhook, admitted))(t); again.Patch != nil {
					t.Fatalf("seed %d: a second pass gives %s", seed, again.Patch)
				}
			}
			if gated < 3 {
				t.Errorf("only %d of the pods have the gate", gated)
			}
		})
	}
}

func TestGatedPodFillsItsQuotaAndCanBeResizedDown(t *testing.T) {
	s := newScope(t)
	namespace := s.enforce(policy{security: "restricted", quota: [2]string{"2", "4Gi"}, limits: `{type: Container, min: {cpu: 100m, memory: 64Mi}}`})
	pod := s.Pod(sized(namespace, "2", "4Gi"))
	gate := pod.Spec.InitContainers[0]
	if size := fmt.Sprint(gate.Resources.Requests.Cpu(), gate.Resources.Requests.Memory()); size != "100m 64Mi" ||
		stack.Env(gate, uriVariable) != shared.AgentURL || pod.Status.QOSClass != corev1.PodQOSGuaranteed {
		t.Errorf("QoS %s with %+v", pod.Status.QOSClass, gate)
	}
	if mode := *pod.Spec.Volumes[len(pod.Spec.Volumes)-1].Projected.DefaultMode; mode&0o004 == 0 {
		t.Errorf("with mode %o and no fsGroup, uid 65534 cannot read the token", mode)
	}
}

func TestNoGateOnWindowsNodes(t *testing.T) {
	s := newScope(t)
	namespace := s.enforce(policy{})
	for name, labels := range map[string]string{"w": "kubernetes.io/os: windows, pool: " + s.name, "l": "kubernetes.io/os: linux"} {
		s.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s-%s, labels: {%s, zone: %[1]s}}}`, s.name, name, labels))
	}
	s.Apply(`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: ` + s.name + `}, handler: runhcs, scheduling: {nodeSelector: {kubernetes.io/os: windows}}}`)
	asDaemonSetsDo := &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: []string{s.name + "-w"}}}}},
	}}}
	for name, c := range map[string]struct {
		spec  corev1.PodSpec
		gates int
	}{
		"by name":         {corev1.PodSpec{NodeName: s.name + "-w"}, 0},
		"by its pool":     {corev1.PodSpec{NodeSelector: map[string]string{"pool": s.name}}, 0},
		"by affinity":     {corev1.PodSpec{Affinity: asDaemonSetsDo}, 0},
		"by RuntimeClass": {corev1.PodSpec{RuntimeClassName: &s.name}, 0},
		"a Linux node":    {corev1.PodSpec{NodeName: s.name + "-l"}, 1},
		"a mixed zone":    {corev1.PodSpec{NodeSelector: map[string]string{"zone": s.name}}, 1},
	} {
		pod := sized(namespace, "1", "1Gi")
		c.spec.Containers, c.spec.ServiceAccountName = pod.Spec.Containers, "eks"
		pod.Spec = c.spec
		if got := ok(dryRun(t.Context(), shared, pod))(t); len(got.Spec.InitContainers) != c.gates || ruleOf(got) == "" {
			t.Errorf("%s: rule %q, init containers %v", name, ruleOf(got), got.Spec.InitContainers)
		}
	}
}
