package webhook_test

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const repairs = "podcreds_repairs_total"

// repairRig has a webhook that is not registered, so every pod is missed. The
// test plays the kubelet and the controllers, and an evicted pod stays as terminating.
type repairRig struct {
	stack.Must
	t *testing.T
	s *stack.Stack
	// late has late binding, and plain has not. In each the account "app" has an association.
	late, plain string
}

type podState struct {
	kind, owner, revision, node string
	ready, neverRestarted       bool
}

func (r repairRig) pod(namespace, name, account string, state podState, change ...func(*corev1.Pod)) *corev1.Pod {
	r.t.Helper()
	pod := stack.NewPod(namespace, name, account)
	pod.Labels = map[string]string{"app": name, "controller-revision-hash": state.revision}
	pod.Spec.NodeName = cmp.Or(state.node, stack.Node)
	r.Succeed(r.s.CreateNode(r.t.Context(), pod.Spec.NodeName))
	if state.kind != "" {
		uid := types.UID(cmp.Or(state.owner, name))
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: state.kind, Name: string(uid), UID: uid, Controller: new(true)}}
		if state.kind == "Job" {
			pod.OwnerReferences[0].APIVersion = "batch/v1"
		}
	}
	for _, f := range change {
		f(pod)
	}
	pod = r.Pod(pod)
	r.setStatus(pod, state)
	return pod
}

func (r repairRig) setStatus(pod *corev1.Pod, state podState) {
	r.t.Helper()
	ready, restarts := "False", 3
	if state.ready {
		ready = "True"
	}
	if state.neverRestarted {
		restarts = 0
	}
	status := fmt.Appendf(nil, `{"status":{"phase":"Running","conditions":[{"type":"Ready","status":%q}],
		"containerStatuses":[{"name":"app","restartCount":%d}]}}`, ready, restarts)
	ok(r.s.Client.CoreV1().Pods(pod.Namespace).Patch(r.t.Context(), pod.Name, types.MergePatchType, status, metav1.PatchOptions{}, "status"))(r.t)
}

func (r repairRig) evicted(pod *corev1.Pod) bool {
	return ok(r.s.Client.CoreV1().Pods(pod.Namespace).Get(r.t.Context(), pod.Name, metav1.GetOptions{}))(r.t).DeletionTimestamp != nil
}

func (r repairRig) reasons(pod *corev1.Pod) (reasons []string) {
	for _, event := range ok(r.s.Events(r.t.Context(), pod))(r.t) {
		reasons = append(reasons, event.Reason)
	}
	return reasons
}

func (r repairRig) awaitEvent(reason string, pods ...*corev1.Pod) {
	r.t.Helper()
	for _, pod := range pods {
		wait.For(r.t, reason+" for "+pod.Name, func() error { return errorIf(!slices.Contains(r.reasons(pod), reason), "no such Event") })
		if reason == "EvictedForRepair" && !r.evicted(pod) {
			r.t.Errorf("%s has the Event but is still there", pod.Name)
		}
	}
}

// spared has one more pod repaired, which proves that a pass has seen these when they were old enough to go.
func (r repairRig) spared(pods ...*corev1.Pod) {
	r.t.Helper()
	r.awaitEvent("EvictedForRepair", r.pod(r.late, r.s.Name("marker"), "app", podState{kind: "ReplicaSet"}))
	for _, pod := range pods {
		if r.evicted(pod) {
			r.t.Errorf("%s was evicted", pod.Name)
		}
	}
}

func TestRepair(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{})
	r := repairRig{Must: s.For(t), t: t, s: s}
	r.late, r.plain = r.Namespace(stack.LateBinding()), r.Namespace(nil)
	r.Account(r.late, "app", nil)
	r.Account(r.plain, "app", nil)
	r.Account(stack.Namespace, "aws-node", nil)
	r.Account(stack.Namespace, "podcreds", nil)
	r.Succeed(s.Declare(t.Context(), r.late, "app", "app"))
	s.AWS.Associate(r.plain, "app", "app")
	s.AWS.Associate(stack.Namespace, "aws-node", "cni")
	w := r.Webhook(options("--namespace-selector=!unselected"))

	// The order of an owner's Ready pods is tested beside the package, and on real kubelets.
	r.onlyTheRightPodsAreEvicted(w)
	w = r.aReplacementThatIsMissedStopsRepair(w)
	r.aBudgetIsRespected(w)
	r.aPodThatRecoversAtTheLastMomentStays(w)
	r.evictionWaitsUntilTheWebhookIsReached(w)
	r.theTaintGoesOnceTheAgentIsReady()
}

func (r repairRig) job(name string, backoffLimit int) podState {
	r.Apply(fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s, namespace: %s},
spec: {backoffLimit: %d, template: {spec: {restartPolicy: OnFailure, containers: [{name: app, image: app}]}}}}`, name, r.plain, backoffLimit))
	return podState{kind: "Job", owner: name}
}

func (r repairRig) onlyTheRightPodsAreEvicted(w *stack.Webhook) {
	failing, working := podState{kind: "ReplicaSet"}, podState{kind: "ReplicaSet", ready: true}
	r.Account(r.late, "unassociated", nil)
	r.Account(r.late, "irsa", stack.IRSA("app"))
	r.Succeed(r.s.Declare(r.t.Context(), r.late, "irsa", "app"))
	r.Account(r.late, "chained", nil)
	r.Apply(`{apiVersion: podcreds.io/v1alpha1, kind: Association, metadata: {name: chained, namespace: ` + r.late + `},
spec: {roleArn: "arn:aws:iam::111122223333:role/a", targetRoleArn: "arn:aws:iam::111122223333:role/b"}}`)
	unselected, protected := r.Namespace(map[string]string{"unselected": ""}), r.Namespace(map[string]string{"podcreds.io/repair": "False"})
	for _, namespace := range []string{unselected, protected} {
		r.Account(namespace, "app", nil)
		r.Succeed(r.s.Declare(r.t.Context(), namespace, "app", "app"))
	}
	annotate := func(key, value string) func(*corev1.Pod) {
		return func(p *corev1.Pod) { p.Annotations = map[string]string{key: value} }
	}
	notMissed := []*corev1.Pod{
		r.pod(r.late, "unassociated", "unassociated", failing),
		r.pod(r.late, "irsa", "irsa", failing),
		r.pod(r.late, "skip-label", "app", failing, func(p *corev1.Pod) { p.Labels["eks.amazonaws.com/skip-pod-identity-webhook"] = "" }),
		r.pod(r.late, "skip-containers", "app", failing, annotate("eks.amazonaws.com/skip-containers", "app")),
		r.pod(r.plain, "fargate", "app", failing, func(p *corev1.Pod) { p.Spec.SchedulerName = "fargate-scheduler" }),
		r.pod(r.late, "unreachable", "chained", failing, func(p *corev1.Pod) { p.Spec.OS = &corev1.PodOS{Name: corev1.Windows} }),
		r.pod(unselected, "unselected", "app", failing),
	}
	named := []*corev1.Pod{
		r.pod(r.late, "bare", "app", podState{}),
		r.pod(r.late, "working-stateful", "app", podState{kind: "StatefulSet", ready: true}),
		r.pod(r.late, "opted-out", "app", failing, func(p *corev1.Pod) { p.Labels["podcreds.io/repair"] = "false" }),
		r.pod(protected, "protected", "app", failing),
		r.pod(r.plain, "karpenter", "app", failing, annotate("karpenter.sh/do-not-disrupt", "true")),
		r.pod(r.late, "autoscaler", "app", working, annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "false")),
		r.pod(r.plain, "last-try", "app", r.job("last-try", 0)),
	}
	evicted := []*corev1.Pod{
		r.pod(r.plain, "young", "app", working),
		r.pod(r.late, "fargate", "app", failing, func(p *corev1.Pod) { p.Spec.SchedulerName = "fargate-scheduler" }),
		r.pod(r.plain, "failing-stateful", "app", podState{kind: "StatefulSet"}),
		r.pod(r.plain, "spare-try", "app", r.job("spare-try", 1)),
		r.pod(r.late, "late-bound-karpenter", "app", failing, annotate("karpenter.sh/do-not-disrupt", "true")),
	}
	r.awaitEvent("NotWired", named...)
	r.awaitEvent("EvictedForRepair", evicted...)
	r.spared(slices.Concat(notMissed, named)...)
	awaitMetric(r.t, w, float64(len(named)), "podcreds_unwired_pods")
	awaitMetric(r.t, w, float64(len(evicted)+1), repairs, "result=evicted")
	for _, pod := range notMissed {
		if reasons := r.reasons(pod); len(reasons) > 0 {
			r.t.Errorf("%s has Events %v", pod.Name, reasons)
		}
	}
	r.Succeed(r.s.DeletePod(r.t.Context(), named[len(named)-1]))
}

func (r repairRig) aReplacementThatIsMissedStopsRepair(w *stack.Webhook) *stack.Webhook {
	cni := func(name, node, revision string) *corev1.Pod {
		return r.pod(stack.Namespace, name, "aws-node", podState{kind: "DaemonSet", owner: "cni", node: node, revision: revision})
	}
	first := cni("first", "a", "1")
	r.awaitEvent("EvictedForRepair", first, cni("other-node", "b", "1"))

	// A new node with an old one's name has had no eviction.
	r.Succeed(errors.Join(r.s.DeletePod(r.t.Context(), first), r.s.Client.CoreV1().Nodes().Delete(r.t.Context(), "a", metav1.DeleteOptions{})))
	r.awaitEvent("EvictedForRepair", cni("same-name", "a", "1"))

	replacement, third := cni("replacement", "b", "1"), cni("third-node", "c", "1")
	r.awaitEvent("NotWired", replacement, third)
	next := r.Webhook(options())
	r.Succeed(w.Stop())
	r.awaitEvent("EvictedForRepair", cni("next-revision", "b", "2"))
	if reasons := r.reasons(replacement); len(reasons) != 1 || r.evicted(replacement) || r.evicted(third) {
		r.t.Errorf("after a change of leader the replacement has Events %v, and another pod was evicted: %t", reasons, r.evicted(third))
	}
	return next
}

func (r repairRig) aBudgetIsRespected(w *stack.Webhook) {
	budgets := r.s.Client.PolicyV1().PodDisruptionBudgets(r.late)
	budget := ok(budgets.Create(r.t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: "budget"},
		Spec:       policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}}},
	}, metav1.CreateOptions{}))(r.t)
	budget.Status = policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, DesiredHealthy: 1}
	ok(budgets.UpdateStatus(r.t.Context(), budget, metav1.UpdateOptions{}))(r.t)
	guarded := r.pod(r.late, "guarded", "app", podState{kind: "ReplicaSet"})
	wait.For(r.t, "a blocked eviction", func() error { return errorIf(r.Metrics(w.Program).Sum(repairs, "result=blocked") == 0, "none") })
	if r.evicted(guarded) {
		r.t.Error("a pod was evicted against its budget")
	}
	r.Succeed(budgets.Delete(r.t.Context(), budget.Name, metav1.DeleteOptions{}))
	r.awaitEvent("EvictedForRepair", guarded)
}

func (r repairRig) aPodThatRecoversAtTheLastMomentStays(w *stack.Webhook) {
	var tries atomic.Int64
	recovered := make(chan struct{})
	w.Link.Intercept(func(_ http.ResponseWriter, request *http.Request) bool {
		// The first try is the dry run.
		if strings.HasSuffix(request.URL.Path, "/recovers/eviction") && tries.Add(1) == 2 {
			<-recovered
		}
		return false
	})
	pod := r.pod(r.late, "recovers", "app", podState{kind: "StatefulSet"})
	wait.For(r.t, "the eviction", func() error { return errorIf(tries.Load() < 2, "not sent") })
	r.setStatus(pod, podState{ready: true})
	close(recovered)
	r.spared(pod)
	// The refused eviction has not used up the owner's repair.
	r.setStatus(pod, podState{})
	r.awaitEvent("EvictedForRepair", pod)
}

func (r repairRig) evictionWaitsUntilTheWebhookIsReached(w *stack.Webhook) {
	configuration := w.Configuration()
	entry := &configuration.Webhooks[0]
	entry.Name, entry.FailurePolicy, entry.Rules[0].Resources = "repair.podcreds.io", new(registrationv1.Fail), []string{"pods/eviction"}
	entry.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"podcreds.io/repair": "true"}}
	entry.ClientConfig.CABundle = nil
	r.Succeed(r.s.Register(r.t.Context(), configuration))
	before := r.Metrics(w.Program).Sum(repairs, "result=blocked")
	pod := r.pod(r.late, "unreached", "app", podState{kind: "ReplicaSet"})
	wait.For(r.t, "a blocked eviction", func() error { return errorIf(r.Metrics(w.Program).Sum(repairs, "result=blocked") == before, "none") })
	if r.evicted(pod) {
		r.t.Error("a pod was evicted while the API server did not trust the webhook")
	}
	entry.ClientConfig.CABundle = r.s.CA
	r.Succeed(r.s.Register(r.t.Context(), configuration))
	r.awaitEvent("EvictedForRepair", pod)
}

func component(name string) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Labels["app.kubernetes.io/name"], p.Labels["app.kubernetes.io/component"] = "podcreds", name
	}
}

func (r repairRig) theTaintGoesOnceTheAgentIsReady() {
	nodes := r.s.Client.CoreV1().Nodes()
	taints := func(name string) (keys string) {
		for _, taint := range ok(nodes.Get(r.t.Context(), name, metav1.GetOptions{}))(r.t).Spec.Taints {
			keys += taint.Key + " "
		}
		return keys
	}
	const ours, others = "podcreds.io/agent-not-ready", "example.com/gpu node.kubernetes.io/not-ready "
	ok(nodes.Create(r.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "fresh"}, Spec: corev1.NodeSpec{Taints: []corev1.Taint{
		{Key: ours, Effect: "NoSchedule"}, {Key: "example.com/gpu", Effect: "NoSchedule"}, {Key: ours, Effect: "NoExecute"},
		{Key: "startup-taint.cluster-autoscaler.kubernetes.io/podcreds-agent-not-ready", Effect: "NoSchedule"},
	}}}, metav1.CreateOptions{}))(r.t)
	before := taints("fresh")
	agent := r.pod(stack.Namespace, "agent", "podcreds", podState{node: "fresh"}, component("agent"))
	r.pod(stack.Namespace, "agent-elsewhere", "podcreds", podState{node: "other", ready: true}, component("agent"))
	r.pod(r.plain, "look-alike", "app", podState{node: "fresh", ready: true}, component("agent"))
	r.spared()
	if got := taints("fresh"); got != before {
		r.t.Errorf("with no Ready agent the taints became %q", got)
	}
	r.setStatus(agent, podState{ready: true})
	wait.For(r.t, "the taint to go", func() error { return errorIf(taints("fresh") != others, taints("fresh")) })
}
