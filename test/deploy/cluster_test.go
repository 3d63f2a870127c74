package deploy

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// TestOnAnAPIServer applies the chart where no webhook runs.
func TestOnAnAPIServer(t *testing.T) {
	t.Parallel()
	plane := controlplane.New(t, controlplane.Config{NoCRDs: true, APIServerFlags: []string{
		"--disable-admission-plugins=ServiceAccount",
		// With no endpoint to dial, a call to the webhook fails with no traffic.
		"--enable-aggregator-routing",
	}})

	checkout := t.TempDir()
	if err := os.Symlink(Path(t, "deploy"), filepath.Join(checkout, "deploy")); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), "make", "-C", checkout, "-f", "deploy/deploy.mk", "manifests", "CLUSTER_NAME=prod", "REGION=eu-west-1")
	cmd.Env = []string{"PATH=" + filepath.Dir(tools.Path(t, "helm")) + ":" + os.Getenv("PATH"), "HOME=" + checkout}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("make manifests: %v\n%s", err, out)
	}
	plain, err := os.ReadFile(filepath.Join(checkout, "dist", "podcreds.yaml"))
	if err != nil || !strings.Contains(string(plain), "kind: CustomResourceDefinition") {
		t.Fatalf("make manifests left out the CRDs: %v", err)
	}
	if err := errors.Join(plane.Apply(t.Context(), plain), plane.Apply(t.Context(), render(t, everything...).without(t, "monitoring.coreos.com"))); err != nil {
		t.Fatal(err)
	}
	t.Run("Fail", func(t *testing.T) { checkFail(t, plane) })
	t.Run("evictions", func(t *testing.T) { checkEvictions(t, plane) })
	t.Run("rights", func(t *testing.T) { checkRights(t, plane) })
	t.Run("reader", func(t *testing.T) { checkReader(t, plane) })
	t.Run("values", func(t *testing.T) {
		for _, file := range []string{releasedValues, fullValues} {
			if err := plane.Apply(t.Context(), render(t, "--values="+Path(t, file)).without(t, "monitoring.coreos.com")); err != nil {
				t.Errorf("%s: %v", file, err)
			}
		}
	})
}

func checkFail(t *testing.T, plane *controlplane.ControlPlane) {
	create := func(meta metav1.ObjectMeta) error {
		meta.Name = "trial"
		pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "main", Image: "none"}}}}
		_, err := plane.Client.CoreV1().Pods(meta.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	}
	wait.For(t, "an ordinary pod to be blocked", func() error {
		if err := create(metav1.ObjectMeta{Namespace: "default"}); err == nil || !strings.Contains(err.Error(), "pods.podcreds.io") {
			return errors.Join(errors.New("it is not"), err)
		}
		return nil
	})
	agent, err := plane.Client.AppsV1().DaemonSets("kube-system").Get(t.Context(), "podcreds-agent", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	webhook, err := plane.Client.AppsV1().Deployments("kube-system").Get(t.Context(), "podcreds-webhook", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for name, meta := range map[string]metav1.ObjectMeta{
		"in an exempt namespace": {Namespace: "kube-system"},
		"with the skip label":    {Namespace: "default", Labels: map[string]string{"eks.amazonaws.com/skip-pod-identity-webhook": ""}},
		"that is a mirror":       {Namespace: "default", Annotations: map[string]string{corev1.MirrorPodAnnotationKey: "hash"}},
		"of the agent":           {Namespace: "default", Labels: agent.Spec.Template.Labels},
		"of the webhook":         {Namespace: "default", Labels: webhook.Spec.Template.Labels},
	} {
		if err := create(meta); err != nil {
			t.Errorf("a pod %s: %v", name, err)
		}
	}
}

func checkEvictions(t *testing.T, plane *controlplane.ControlPlane) {
	pods, repair := plane.Client.CoreV1().Pods("kube-system"), map[string]string{"podcreds.io/repair": "true"}
	// The label counts on the eviction only, so a pod cannot use it to hold up a drain.
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "evicted", Labels: repair}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "none"}}}}
	if _, err := pods.Create(t.Context(), pod, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	evict := func(labels map[string]string) error {
		return pods.EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: pod.Name, Labels: labels}})
	}
	if err := evict(repair); err == nil || !strings.Contains(err.Error(), `"repair.podcreds.io"`) {
		t.Errorf("repair's eviction, with no webhook: %v", err)
	}
	if err := evict(nil); err != nil {
		t.Errorf("a drain's eviction, with no webhook: %v", err)
	}
}

func checkRights(t *testing.T, plane *controlplane.ControlPlane) {
	// A request is "verb group resource[/subresource] name", with - for none, in kube-system.
	allowed := func(component, request string) bool {
		words := strings.Split(strings.ReplaceAll(request+" ", " - ", "  "), " ")
		resource, subresource, _ := strings.Cut(words[2], "/")
		review, err := plane.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{
				User: "system:serviceaccount:kube-system:podcreds-" + component,
				ResourceAttributes: &authorizationv1.ResourceAttributes{
					Namespace: "kube-system", Verb: words[0], Group: words[1], Resource: resource, Subresource: subresource, Name: words[3],
				},
			},
		}, metav1.CreateOptions{})
		if err != nil {
			t.Fatal(err)
		}
		return review.Status.Allowed
	}
	for request, who := range map[string]string{
		"create - events -":                                 "agent webhook",
		"watch - pods -":                                    "agent webhook",
		"create - pods -":                                   "",
		"patch - pods any":                                  "",
		"create - pods/exec any":                            "",
		"create - serviceaccounts/token any":                "",
		"list - secrets -":                                  "",
		"create - secrets -":                                "",
		"create - secrets podcreds-webhook-tls":             "",
		"get - secrets other":                               "",
		"get - configmaps aws-auth":                         "",
		"update coordination.k8s.io leases kube-scheduler":  "",
		"create podcreds.io associations -":                 "",
		"update - secrets podcreds-webhook-tls":             "webhook",
		"create - pods/eviction any":                        "webhook",
		"list - limitranges any":                            "webhook",
		"patch - nodes any":                                 "webhook",
		"create podcreds.io mirroredassociations -":         "webhook",
		"patch " + configurations + " podcreds":             "webhook",
		"patch " + configurations + " pod-identity-webhook": "",
	} {
		for _, component := range []string{"agent", "webhook"} {
			if got, want := allowed(component, request), strings.Contains(who, component); got != want {
				t.Errorf("%s may %s: %t, want %t", component, request, got, want)
			}
		}
	}
}

const configurations = "admissionregistration.k8s.io mutatingwebhookconfigurations"

func checkReader(t *testing.T, plane *controlplane.ControlPlane) {
	if err := plane.Apply(t.Context(), []byte(`#
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: auditor},
 roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podcreds-reader}, subjects: [{kind: User, name: auditor}]}`)); err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"status", "list -A", "migrate -A -o yaml"} {
		wait.For(t, "the reader's role to be enough for "+command, func() error {
			cmd := exec.CommandContext(t.Context(), tools.Binary(t, "./cmd/podcreds"), strings.Fields(command+" --as auditor")...)
			cmd.Env = []string{"KUBECONFIG=" + plane.Kubeconfig}
			// With no webhook running, status finds problems.
			out, _ := cmd.CombinedOutput()
			if text := string(out); text == "" || strings.Contains(text, "you may not") || strings.Contains(text, "fill in ISSUER") || strings.HasPrefix(text, "podcreds:") {
				return errors.New(text)
			}
			return nil
		})
	}
	view, err := plane.Client.RbacV1().ClusterRoles().Get(t.Context(), "view", metav1.GetOptions{})
	if err != nil {
		t.Fatal(err)
	}
	parts, err := plane.Client.RbacV1().ClusterRoles().List(t.Context(), metav1.ListOptions{
		LabelSelector: metav1.FormatLabelSelector(&view.AggregationRule.ClusterRoleSelectors[0]) + ",app.kubernetes.io/name=podcreds",
	})
	if err != nil || len(parts.Items) != 1 || strings.Join(parts.Items[0].Rules[0].Verbs, " ") != "get list watch" {
		t.Errorf("view takes in %v: %v", parts, err)
	}
}
