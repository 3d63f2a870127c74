package webhook_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

func TestGateUsesTheImageOfTheWebhooksPod(t *testing.T) {
	const rewritten = "mirror.example/podcreds:rewritten"
	s := newScope(t)
	home, apps := s.Namespace(nil), s.namespace()
	s.Account(home, "webhook", nil)
	s.Account(apps, "app", nil)
	o := options("--agent-image=", "--agent-image-from=webhook", "--repair=false", "--namespace="+home)
	o.Env, o.NoEKS, o.NoWait = []string{"POD_NAME=replica"}, true, true
	w := s.Webhook(o)
	awaitLog(t, w, "cannot read this pod's image")
	ok(stack.Get(t.Context(), w.ProbeURL+"/healthz"))(t)
	if w.Ready(t.Context()) == nil {
		t.Error("it is ready with no image for the gate")
	}

	own := stack.NewPod(home, "replica", "webhook")
	own.Spec.Containers = append(own.Spec.Containers, own.Spec.Containers[0])
	own.Spec.Containers[1].Name, own.Spec.Containers[1].Image = "webhook", rewritten
	ok(shared.Client.CoreV1().Pods(home).Create(t.Context(), own, metav1.CreateOptions{}))(t)
	wait.For(t, "readiness", func() error { return w.Ready(t.Context()) })
	s.register(w.Configuration())
	gated := stack.NewPod(apps, "gated", "app")
	gated.Annotations = map[string]string{"podcreds.io/wait": "60s"}
	if gates := ok(dryRun(t.Context(), shared, gated))(t).Spec.InitContainers; len(gates) != 1 || gates[0].Image != rewritten {
		t.Errorf("the init containers are %v", gates)
	}
}
