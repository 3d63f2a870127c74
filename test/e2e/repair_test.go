//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/test/awsemu"
)

const missedLabel = "missed"

// missLabelledPods keeps pods with missedLabel from the webhook, as an outage would, while repair goes on.
func (c *cluster) missLabelledPods(namespace string) {
	c.t.Helper()
	c.kubectl("patch", "mutatingwebhookconfiguration", "podcreds", "--type=json", "--patch", fmt.Sprintf(
		`[{"op": "add", "path": "/webhooks/0/objectSelector/matchExpressions/-", "value": {"key": %q, "operator": "DoesNotExist"}}]`, missedLabel))
	c.await("the selector to apply", func() error {
		pod := c.pod(namespace, "trial")
		pod.Labels[missedLabel], pod.Labels[lateBinding] = "true", "true"
		pod, err := c.Client.CoreV1().Pods(namespace).Create(c.t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && credentialsURL(pod) != "" {
			return errors.New("the pod was wired")
		}
		return err
	})
}

// service describes a pod that runs a script, and is Ready once that has made /up.
func (c *cluster) service(namespace, name, script string) *corev1.Pod {
	pod := c.pod(namespace, name, "sh", "-c", script)
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "-e", "/up"}}}, PeriodSeconds: 3, TimeoutSeconds: 30,
	}
	return pod
}

func (c *cluster) deploy(pod *corev1.Pod, replicas int32) {
	c.t.Helper()
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: pod.Name}, Spec: appsv1.DeploymentSpec{Replicas: &replicas}}
	deployment.Spec.Template, deployment.Spec.Selector = template(pod, corev1.RestartPolicyAlways)
	_, err := c.Client.AppsV1().Deployments(pod.Namespace).Create(c.t.Context(), deployment, metav1.CreateOptions{})
	c.check(err)
}

// fewestServing follows every change to some pods, which are all Ready now. Its result is the fewest that were Ready and not terminating.
func (c *cluster) fewestServing(namespace, selector string) (stop func() int) {
	c.t.Helper()
	api := c.Client.CoreV1().Pods(namespace)
	list, err := api.List(c.t.Context(), metav1.ListOptions{LabelSelector: selector})
	c.check(err)
	events, err := api.Watch(c.t.Context(), metav1.ListOptions{LabelSelector: selector, ResourceVersion: list.ResourceVersion})
	c.check(err)
	serving, result := map[string]bool{}, make(chan int, 1)
	for _, pod := range list.Items {
		serving[pod.Name] = true
	}
	go func() {
		fewest := len(serving)
		for event := range events.ResultChan() {
			if pod, ok := event.Object.(*corev1.Pod); ok && ready(pod) && pod.DeletionTimestamp == nil {
				serving[pod.Name] = true
			} else if ok {
				delete(serving, pod.Name)
			}
			fewest = min(fewest, len(serving))
		}
		result <- fewest
	}()
	return func() int { events.Stop(); return <-result }
}

// No pod here has a label of podcreds', but for the one that opts out, and nobody steps in.
func TestPodsThatCameBeforeTheirAssociation(t *testing.T) {
	t.Parallel()
	c := shared(t)
	// Unwired, it works as it would on the node's role. Wired, it needs its own.
	const tolerant = `if [ -n "$AWS_CONTAINER_CREDENTIALS_FULL_URI" ]; then workload whoami || exit 1; fi; touch /up; exec sleep 3600`
	early, refused, plain := c.namespace("early"), c.namespace("early-refused"), c.namespace("early-plain")
	c.deploy(c.service(early, "web", tolerant), 10)
	c.deploy(c.service(refused, "web", tolerant), 3)
	c.deploy(c.service(plain, "no-association", tolerant), 1)
	optedOut, undisturbed := c.service(early, "opted-out", tolerant), c.service(early, "undisturbed", tolerant)
	optedOut.Labels["podcreds.io/repair"], undisturbed.Annotations["karpenter.sh/do-not-disrupt"] = "false", "true"
	c.deploy(optedOut, 1)
	c.deploy(undisturbed, 1)
	c.create(c.service(early, "bare", tolerant))
	set := &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(2))}}
	set.Spec.Template, set.Spec.Selector = template(c.service(early, "db", "workload whoami && touch /up && exec sleep 3600"), corev1.RestartPolicyAlways)
	_, err := c.Client.AppsV1().StatefulSets(early).Create(t.Context(), set, metav1.CreateOptions{})
	c.check(err)

	kept := slices.Concat(c.awaitPods(early, "app in (opted-out, undisturbed, bare)", 3, ready), c.awaitPods(plain, "app", 1, ready))
	c.awaitPods(early, "app=web", 10, ready)
	c.awaitPods(refused, "app=web", 3, ready)
	c.awaitPods(early, "app=db", 1, func(*corev1.Pod) bool { return true })
	fewest, fewestRefused := c.fewestServing(early, "app=web"), c.fewestServing(refused, "app=web")
	start := time.Now()
	c.AWS.Associate(early, "default", "early")
	c.AWS.Associate(refused, "default", c.AWS.PutRole(awsemu.Role{ARN: "trusts-nobody"}))

	works := func(pod *corev1.Pod) bool { return ready(pod) && credentialsURL(pod) != "" }
	for _, pod := range slices.Concat(c.awaitPods(early, "app=db", 2, works), c.awaitPods(early, "app=web", 10, works)) {
		c.awaitLog(&pod, ":assumed-role/early/")
	}
	measured(t, "association to 10 pods of a Deployment and 2 of a StatefulSet with their role %s", since(start))
	c.await("a replacement that is refused", func() error {
		if c.AWS.Count(func(call awsemu.Call) bool { return call.Namespace == refused && call.Error != "" }) == 0 {
			return errors.New("AWS has refused none")
		}
		return nil
	})
	if all, some := fewest(), fewestRefused(); all != 9 || some != 2 {
		t.Errorf("at the worst moment %d of 10 pods served, and %d of the 3 whose role refuses", all, some)
	}
	for _, pod := range kept {
		if now := c.awaitPod(&pod, ready); now.DeletionTimestamp != nil {
			t.Errorf("%s was evicted", pod.Name)
		}
	}
	c.kubectl("delete", "namespace", early, refused, plain, "--wait=false")
}

func TestRepairKeepsItsLimits(t *testing.T) {
	t.Parallel()
	c := installed(t)
	namespace := c.namespace("repair", lateBinding+"=true")
	c.missLabelledPods(namespace)
	deploy := func(name string) {
		pod := c.service(namespace, name, "exit 1")
		pod.Labels[missedLabel] = "true"
		c.deploy(pod, 1)
	}
	only := func(name string, condition func(*corev1.Pod) bool) *corev1.Pod {
		return &c.awaitPods(namespace, "app="+name, 1, condition)[0]
	}
	restarted := func(pod *corev1.Pod) bool { return restarts(pod) > 0 }
	expectKept := func(pod *corev1.Pod, why string) {
		t.Helper()
		if now := c.pods(namespace, "app="+pod.Labels["app"]); len(now) != 1 || now[0].UID != pod.UID || now[0].DeletionTimestamp != nil {
			t.Fatalf("%s was evicted, although %s", pod.Name, why)
		}
	}

	deploy("hopeless")
	deploy("guarded")
	c.kubectl("create", "poddisruptionbudget", "guard", "-n", namespace, "--selector=app=guarded", "--min-available=1")
	hopeless, guarded := only("hopeless", restarted), only("guarded", restarted)

	c.AWS.Associate(namespace, "default", "repair")
	// Its replacement is missed too, and fails too.
	second := only("hopeless", func(pod *corev1.Pod) bool { return pod.UID != hopeless.UID && restarted(pod) })
	for _, pod := range []*corev1.Pod{guarded, second} {
		c.awaitEvent(pod, report.ReasonNotWired)
	}
	c.await("an eviction that the budget refuses", func() error {
		if c.metrics(webhooks, webhookMetricsPort).Sum("podcreds_repairs_total", "result=blocked") == 0 {
			return errors.New("none is counted")
		}
		return nil
	})
	expectKept(guarded, "its budget forbids that")

	// A new leader must remember what the old one did. Its eviction of the
	// guarded pod shows that it has been over both.
	c.kubectl("delete", "pods", "-n", system, "-l", webhooks)
	c.awaitWebhooks()
	c.kubectl("delete", "poddisruptionbudget", "guard", "-n", namespace)
	only("guarded", func(pod *corev1.Pod) bool { return pod.UID != guarded.UID && restarted(pod) })
	expectKept(second, "it is a replacement that was missed too")
}
