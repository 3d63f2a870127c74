package webhook_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

const (
	ack        = "eks.services.k8s.aws/v1alpha1"
	crossplane = "eks.aws.upbound.io/v1beta1"
	namespaced = "eks.aws.m.upbound.io/v1beta1"
)

func definition(apiVersion, scope string) string {
	group, version, _ := strings.Cut(apiVersion, "/")
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podidentityassociations.%[1]s, annotations: {api-approved.kubernetes.io: "unapproved, a test"}}
spec:
  group: %[1]s
  scope: %[3]s
  names: {kind: PodIdentityAssociation, plural: podidentityassociations}
  versions:
  - {name: %[2]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`,
		group, version, scope)
}

func announcement(apiVersion, home, cluster, account string) string {
	spec := fmt.Sprintf(`{clusterName: %q, namespace: shop, serviceAccount: %s, roleARN: %q}`, cluster, account, awsemu.RoleARN(account))
	if apiVersion != ack {
		spec = "{forProvider: " + strings.Replace(spec, "roleARN", "roleArn", 1) + "}"
	}
	return fmt.Sprintf(`{apiVersion: %s, kind: PodIdentityAssociation, metadata: {name: %s, namespace: %q}, spec: %s}`, apiVersion, account, home, spec)
}

func TestExpectedAssociations(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{
		ControlPlane: controlplane.Config{ControllerManager: true},
		Agent:        &stack.Options{},
		Webhook:      new(options("--expected-namespaces=platform")),
	})
	// The CRDs come after podcreds.
	for _, crd := range []string{definition(ack, "Namespaced"), definition(crossplane, "Cluster"), definition(namespaced, "Namespaced")} {
		s.For(t).Apply(crd)
	}
	t.Run("which objects count", func(t *testing.T) { testAnnouncements(t, s) })
	t.Run("the Argo CD example", func(t *testing.T) { testArgoCDExample(t, s) })
}

func testAnnouncements(t *testing.T, s *stack.Stack) {
	must := s.For(t)
	for _, name := range []string{"shop", "tenant", "platform"} {
		must.Succeed(s.CreateNamespace(t.Context(), name, nil))
	}
	// In each group those that count come last, so once they show the others have been seen.
	cases := []struct{ apiVersion, home, cluster, account, rule string }{
		{ack, "shop", "another", "ack-other-cluster", ""},
		{ack, "tenant", awsemu.Cluster, "ack-other-tenant", ""},
		{namespaced, "tenant", awsemu.Cluster, "crossplane-other-tenant", ""},
		{crossplane, "", "another", "crossplane-other-cluster", ""},
		{ack, "shop", awsemu.Cluster, "ack", "expected"},
		{ack, "platform", "", "ack-allow-listed", "expected"},
		{namespaced, "shop", awsemu.Cluster, "crossplane-namespaced", "expected"},
		{crossplane, "", awsemu.Cluster, "crossplane", "expected"},
	}
	// No watch has found the CRDs yet, and then none delivers, so only look-ups can wire these pods.
	s.Webhook.Link.StallWatches()
	for _, c := range cases {
		must.Account("shop", c.account, nil)
		must.Apply(announcement(c.apiVersion, c.home, c.cluster, c.account))
		must.Succeed(wantRuleOrWarning(t.Context(), s, stack.NewPod("shop", c.account+"-at-once", c.account), c.rule))
	}
	// One that is past the first page of a look-up.
	for i := range 30 {
		must.Apply(announcement(ack, "shop", "another", fmt.Sprint("filler-", i)))
	}
	must.Account("shop", "last", nil)
	must.Apply(announcement(ack, "shop", awsemu.Cluster, "last"))
	must.Succeed(wantRuleOrWarning(t.Context(), s, stack.NewPod("shop", "last", "last"), "expected"))
	s.Webhook.Link.Heal()
	for _, c := range slices.Backward(cases) {
		want := ""
		if c.rule != "" {
			want = "Expected " + c.account
		}
		awaitMirrored(t, s, "shop", c.account, want)
		wantRule(t, must.Pod(stack.NewPod("shop", c.account, c.account)), c.rule)
	}

	s.AWS.Associate("shop", "ack", "real")
	awaitMirrored(t, s, "shop", "ack", "EKS real")
	must.Succeed(s.Client.RESTClient().Delete().AbsPath("/apis", crossplane, "podidentityassociations/crossplane").Do(t.Context()).Error())
	awaitMirrored(t, s, "shop", "crossplane", "")
	awaitRule(t, s, "shop", "crossplane", "")
}

func testArgoCDExample(t *testing.T, s *stack.Stack) {
	must := s.For(t)
	example := strings.Replace(string(ok(os.ReadFile("../../examples/argocd/app.yaml"))(t)), "my-cluster", awsemu.Cluster, 1)
	apply := exec.CommandContext(t.Context(), tools.Path(t, "kubectl"), "--kubeconfig", s.Kubeconfig, "--cache-dir", t.TempDir(), "apply", "-f", "-")
	apply.Stdin = strings.NewReader(example)
	if output, err := apply.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	api := s.Client.CoreV1().Pods("reports")
	var pods []corev1.Pod
	wait.For(t, "the pods", func() error {
		pods = ok(api.List(t.Context(), metav1.ListOptions{}))(t).Items
		return errorIf(len(pods) != 2, "not two yet")
	})

	// No scheduler or kubelet runs here: the test binds each pod, and runs its gate and then its program.
	var gates errgroup.Group
	var workloads []*stack.Workload
	for _, pod := range pods {
		// If its look-up ran out of time, it is wired all the same because it asks to wait.
		gate := slices.IndexFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == "podcreds-wait" })
		if rule := ruleOf(&pod); gate < 0 || rule != "expected" && rule != "late-binding" {
			t.Fatalf("%s has rule %q, and its gate at %d", pod.Name, rule, gate)
		}
		binding := &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Target: corev1.ObjectReference{Name: stack.Node}}
		must.Succeed(api.Bind(t.Context(), binding, metav1.CreateOptions{}))
		workload, agent := must.Workload(&pod), tools.Binary(t, "./cmd/podcreds-agent")
		workloads = append(workloads, workload)
		gates.Go(func() error {
			_, err := workload.Run(t.Context(), agent, pod.Spec.InitContainers[gate].Command[1:]...)
			return err
		})
	}
	wait.For(t, "a gate to be refused", func() error {
		return errorIf(s.AWS.Count(func(c awsemu.Call) bool { return c.Action == awsemu.AssumeRoleForPodIdentity }) == 0, "none has asked")
	})
	s.AWS.Associate("reports", "reports", "reports")
	must.Succeed(gates.Wait())
	for _, workload := range workloads {
		if identity := ok(workload.CallerIdentity(t.Context()))(t); identity.Role() != "reports" {
			t.Errorf("%s is %s", workload.Pod.Name, identity)
		}
		if now := ok(api.Get(t.Context(), workload.Pod.Name, metav1.GetOptions{}))(t); now.UID != workload.Pod.UID || now.DeletionTimestamp != nil {
			t.Errorf("%s was replaced", now.Name)
		}
	}
}
