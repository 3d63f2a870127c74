package cli_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

// TestStatusFromBeforeInstallToAfterRemoval follows one cluster, which starts without even the CRDs.
func TestStatusFromBeforeInstallToAfterRemoval(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{ControlPlane: controlplane.Config{NoCRDs: true}})
	must := s.For(t)
	says := func(code int, texts ...string) status.Report {
		t.Helper()
		wait.For(t, fmt.Sprint("status to say ", texts), func() error { return podcredsIn(t, s, "status").matches(code, texts...) })
		return decode[status.Report](t, podcredsIn(t, s, "status", "-o", "json"))
	}
	lists := func(got []status.Workload, want ...status.Workload) {
		t.Helper()
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}

	ns, optedOut := must.Namespace(nil), must.Namespace(map[string]string{wiring.LateBindingLabel: "false"})
	for _, namespace := range []string{ns, optedOut, stack.Namespace} {
		must.Account(namespace, "plain", nil)
		must.Pod(replica(namespace, "api-1", "api", "plain"))
	}
	must.Pod(replica(ns, "api-2", "api", "plain"))
	must.Account(ns, "irsa", stack.IRSA("reader"))
	must.Pod(stack.NewPod(ns, "irsa", "irsa"))
	onHost := stack.NewPod(ns, "on-host", "plain")
	onHost.Spec.HostNetwork = true
	must.Pod(onHost)
	api := status.Workload{Namespace: ns, Name: "deployment/api", ServiceAccount: "plain", Pods: 2, Detail: "wired, so it can no longer use the node's role"}
	before := says(0, "podcreds is not installed", "would change 2 pods in 1 workload", "deployment/api")
	if lists(before.LateBindingAll, api); before.Installed || before.Pods != 6 {
		t.Errorf("before the install: %+v", before)
	}
	podcredsIn(t, s, "explain", "-n", ns, "api-1").want(t, 1, "podcreds is not installed")

	must.Succeed(s.InstallCRDs(t.Context()))
	s.AWS.PutRole(awsemu.Role{ARN: stack.WebhookRole})
	webhook := must.Webhook(stack.Options{Flags: []string{"--mirror-interval=1s", "--shutdown-delay=0s"}})
	nextSecond(t)
	must.Succeed(s.Register(t.Context(), webhook.Configuration()))
	says(1, "may not read EKS's associations", "--service-account podcreds-webhook", "node-1 (0 wired pods): the node is not Ready; no agent pod")
	podcredsIn(t, s, "explain", "-n", ns, "irsa").want(t, 1, "admitted before podcreds was installed")

	s.AWS.PutRole(awsemu.Role{ARN: stack.WebhookRole, Allow: []string{awsemu.ListAssociations, awsemu.DescribeAssociation}})
	start(t, s, systemPod(t, s, "podcreds", stack.Node), corev1.ConditionTrue)
	for name, labels := range map[string]map[string]string{
		"fargate": {"eks.amazonaws.com/compute-type": "fargate"}, "windows": {corev1.LabelOSStable: "windows"}, "migrating": nil,
	} {
		_, err := s.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}, metav1.CreateOptions{})
		must.Succeed(err)
	}
	start(t, s, systemPod(t, s, "eks-pod-identity-agent", "migrating"), corev1.ConditionTrue)
	associate(t, s, ns, "worker")
	must.Pod(stack.NewPod(ns, "worker", "worker"))
	worker := status.Workload{Namespace: ns, Name: "pod/worker", ServiceAccount: "worker", Pods: 1, Detail: "rule eks"}
	healthy := says(0, "webhook dev (1); agent v9.9.9 (1)", "1 EKS association, listed", "serving on 1 of 2 nodes; AWS's agent serves the rest", "none among 9 pods")
	if lists(healthy.Dependents, worker); !healthy.Installed || healthy.CertificateExpires.IsZero() || healthy.MirrorListedAt.IsZero() {
		t.Errorf("after the install: %+v", healthy)
	}
	stranded := func(want float64) {
		wait.For(t, "the count of pods with no agent", func() error {
			if got := must.Metrics(webhook.Program).Sum("podcreds_stranded_pods"); got != want {
				return fmt.Errorf("it is %v", got)
			}
			return nil
		})
	}
	must.Succeed(s.CreateNode(t.Context(), "bare"))
	for _, node := range []string{"migrating", "bare"} {
		pod := stack.NewPod(ns, node, "worker")
		pod.Spec.NodeName = node
		must.Pod(pod)
	}
	stranded(1)
	must.Succeed(errors.Join(s.DeletePod(t.Context(), stack.NewPod(ns, "bare", "")), s.DeletePod(t.Context(), stack.NewPod(ns, "migrating", "")),
		s.Client.CoreV1().Nodes().Delete(t.Context(), "bare", metav1.DeleteOptions{})))
	stranded(0)
	worker.Detail = "gets AWS_EC2_METADATA_DISABLED=true"
	lists(healthy.LateBindingAll, api, worker)

	s.AWS.Associate(ns, "plain", "late")
	unwired := says(1, "3 pods in 2 workloads, with an association but no wiring", "podcreds -n "+ns+" explain sa/plain").Unwired
	lists(unwired, status.Workload{Namespace: ns, Name: "deployment/api", ServiceAccount: "plain", Pods: 2, Detail: "rule eks"}, status.Workload{
		Namespace: ns, Name: "pod/on-host", ServiceAccount: "plain", Pods: 1, Detail: "rule eks",
	})
	podcredsIn(t, s, "status", "-n", optedOut).want(t, 0, "none among 1 pod")
	podcredsIn(t, s, "status", "-n", optedOut, "-A").want(t, 1, "deployment/api")
	podcredsIn(t, s, "status", "-n", "typo").want(t, 3, "there is no namespace typo")

	s.AWS.Set(func(settings *awsemu.Settings) { settings.EKS.Outage = awsemu.Unavailable })
	says(1, "MirrorStale")
	must.Succeed(s.Unregister(t.Context(), "podcreds"))
	says(1, "the MutatingWebhookConfiguration podcreds has been deleted")
	broken := webhook.Configuration()
	broken.Webhooks[0].ClientConfig.CABundle = nil
	must.Succeed(errors.Join(s.Register(t.Context(), broken), webhook.Stop()))
	says(1, "caBundle holds no valid certificate", "No replica holds the lease")

	must.Succeed(s.Unregister(t.Context(), "podcreds"))
	says(1, "podcreds is gone, but it wired 1 running pod")

	// A pod that EKS's own webhook wired bears no mark of ours.
	_, err := s.Client.CoreV1().Pods(ns).Patch(t.Context(), "worker", types.MergePatchType, []byte(`{"metadata":{"annotations":null}}`), metav1.PatchOptions{})
	must.Succeed(errors.Join(err, s.Client.CoreV1().Pods(stack.Namespace).DeleteCollection(t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{})))
	worker.Detail = "node " + stack.Node
	lists(says(1, "no agent serves 1 pod in 1 workload", "lose their credentials").Stranded, worker)
}

func TestStatusShortensLongLists(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	ns := must.Namespace(nil)
	must.Account(ns, "app", nil)
	for i := range 12 {
		must.Pod(stack.NewPod(ns, fmt.Sprintf("app-%02d", i), "app"))
	}
	if r := podcreds(t, "status", "-n", ns); r.matches(r.code, "pod/app-09", "and 2 more") != nil || r.matches(r.code, "pod/app-11") == nil {
		t.Error(r)
	}
	if r := podcreds(t, "status", "-n", ns, "--all"); r.matches(r.code, "pod/app-11") != nil {
		t.Error(r)
	}
}

func TestStatusNamesAWrongClusterAndDoesNotBlameIAM(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{Webhook: &stack.Options{Flags: []string{"--cluster-name=tset"}}})
	wait.For(t, "the webhook's report", func() error {
		return podcredsIn(t, s, "status").matches(1, "EKS cluster tset", "cannot work with the settings")
	})

	// A stalled rollout leaves an agent that serves beside one that does not.
	start(t, s, systemPod(t, s, "podcreds", stack.Node), corev1.ConditionTrue)
	stalled := start(t, s, systemPod(t, s, "podcreds", stack.Node), corev1.ConditionFalse)
	_, err := s.Client.CoreV1().Events(stack.Namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Reason: "Unhealthy", Message: "Readiness probe failed: its words (cause=WrongRegion)",
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: stack.Namespace, Name: stalled.Name, UID: stalled.UID},
	}, metav1.CreateOptions{})
	s.For(t).Succeed(err)
	podcredsIn(t, s, "status").want(t, 1, "What to do about WrongRegion", "its words")
}
