//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/report"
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

func TestRepairKeepsItsLimits(t *testing.T) {
	t.Parallel()
	c := installed(t)
	namespace := c.namespace("repair", lateBinding+"=true")
	c.missLabelledPods(namespace)
	deploy := func(name, script string) {
		pod := c.pod(namespace, name, "sh", "-c", script)
		pod.Labels[missedLabel] = "true"
		pod.Spec.Volumes = []corev1.Volume{{Name: "memory"}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "memory", MountPath: "/memory"}}
		pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"test", "-e", "/up"}}}, PeriodSeconds: 2, TimeoutSeconds: 30,
		}
		deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}}
		deployment.Spec.Template, deployment.Spec.Selector = template(pod, corev1.RestartPolicyAlways)
		_, err := c.Client.AppsV1().Deployments(namespace).Create(t.Context(), deployment, metav1.CreateOptions{})
		c.check(err)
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

	deploy("ready", "test -e /memory/crashed || { touch /memory/crashed; exit 1; }; touch /up; sleep 3600")
	deploy("hopeless", "exit 1")
	deploy("guarded", "exit 1")
	c.kubectl("create", "poddisruptionbudget", "guard", "-n", namespace, "--selector=app=guarded", "--min-available=1")
	healthy := only("ready", func(pod *corev1.Pod) bool { return restarted(pod) && ready(pod) })
	hopeless, guarded := only("hopeless", restarted), only("guarded", restarted)

	c.AWS.Associate(namespace, "default", "repair")
	// Its replacement is missed too, and fails too.
	second := only("hopeless", func(pod *corev1.Pod) bool { return pod.UID != hopeless.UID && restarted(pod) })
	for _, pod := range []*corev1.Pod{healthy, guarded, second} {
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
	// guarded pod shows that it has been over all three.
	c.kubectl("delete", "pods", "-n", system, "-l", webhooks)
	c.awaitWebhooks()
	c.kubectl("delete", "poddisruptionbudget", "guard", "-n", namespace)
	only("guarded", func(pod *corev1.Pod) bool { return pod.UID != guarded.UID && restarted(pod) })
	expectKept(healthy, "it is Ready")
	expectKept(second, "its owner has been repaired at this revision")
}
