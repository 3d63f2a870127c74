package agent_test

import (
	"errors"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// The chart picks the rights by the API server's version, so `make test` and `make test-new-kubernetes` each try one set.
func TestTheChartsRightsAreEnoughAndOnNewClustersShowOnlyOneNode(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	root, err := tools.Root()
	must.Succeed(err)
	helm := exec.CommandContext(t.Context(), tools.Path(t, "helm"), "template", "podcreds", filepath.Join(root, "deploy", "chart"), "--dry-run=server",
		"--kubeconfig", shared.Kubeconfig, "--namespace", stack.Namespace, "--set=region=us-west-2", "--show-only=templates/agent-rbac.yaml")
	helm.Env, helm.Stderr = []string{"HOME=" + t.TempDir()}, t.Output()
	rights, err := helm.Output()
	must.Succeed(err)
	must.Apply(string(rights))

	own := stack.NewPod(stack.Namespace, "podcreds-agent", "podcreds-agent")
	own.Spec.NodeName = shared.Name("node")
	must.Succeed(shared.CreateNode(t.Context(), own.Spec.NodeName))
	identity, err := shared.ProjectToken(t.Context(), must.Pod(own), "", time.Hour)
	must.Succeed(err)
	n := newNode(t, shared, stack.Options{Node: own.Spec.NodeName, Before: func(p *stack.Program) {
		must.Succeed(shared.WriteKubeconfig(p.Kubeconfig, p.Link.URL, identity))
	}})
	n.awaitKeys()
	n.awaitMetric("podcreds_watch_stale_seconds", is(0))
	watched, token := n.pod("watched", "app-role")
	n.expect(token, "app-role")
	n.Succeed(shared.DeletePod(t.Context(), watched))
	n.await(token, "403 PodGone")

	n.agent.Link.StallWatches()
	_, token = n.pod("unseen", "app-role")
	n.expect(token, "app-role")
	deleted, token := n.pod("deleted", "app-role")
	n.Succeed(shared.DeletePod(t.Context(), deleted))
	n.await(token, "403 PodGone")

	server, err := shared.Client.ServerVersion()
	n.Succeed(err)
	limited := version.MustParseGeneric(server.GitVersion).AtLeast(version.MajorMinor(1, 36))
	t.Log("Kubernetes", server.GitVersion)
	far := n.Pod(stack.NewPod(n.namespace, "far", "unseen"))
	for _, as := range []string{"", "system:node:" + n.agent.Node, "system:node:" + far.Spec.NodeName} {
		config := rest.CopyConfig(shared.REST)
		config.BearerToken, config.Impersonate.UserName = identity, as
		core := kubernetes.NewForConfigOrDie(config).CoreV1()
		wait.For(t, "the rights of "+as, func() error {
			_, getErr := core.Pods(far.Namespace).Get(t.Context(), far.Name, metav1.GetOptions{})
			_, listErr := core.Pods("").List(t.Context(), metav1.ListOptions{Limit: 1})
			_, nodeErr := core.Nodes().Get(t.Context(), n.agent.Node, metav1.GetOptions{})
			if forbidden := limited || as != ""; apierrors.IsForbidden(getErr) != forbidden || apierrors.IsForbidden(listErr) != forbidden || !apierrors.IsForbidden(nodeErr) {
				return errors.Join(errors.New("they are not as the chart promises"), getErr, listErr, nodeErr)
			}
			return nil
		})
	}
}
