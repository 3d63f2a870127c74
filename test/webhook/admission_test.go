package webhook_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/awsemu/managed"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

func TestSkipLabelAndMirrorPods(t *testing.T) {
	s := newScope(t)
	namespace := s.Namespace(stack.LateBinding())
	s.Account(namespace, "app", stack.IRSA("old"))
	shared.AWS.Associate(namespace, "app", "app")
	wantRule(t, s.Pod(stack.NewPod(namespace, "plain", "app")), "eks")

	skipped := stack.NewPod(namespace, "skipped", "app")
	skipped.Labels = map[string]string{"eks.amazonaws.com/skip-pod-identity-webhook": ""}
	mirror := stack.NewPod(namespace, "mirror", "")
	mirror.Annotations = map[string]string{"kubernetes.io/config.mirror": "hash"}
	for _, pod := range []*corev1.Pod{skipped, mirror} {
		if got := s.Pod(pod); ruleOf(got) != "" || len(got.Spec.Containers[0].Env) > 0 {
			t.Errorf("%s was changed: %v", pod.Name, got.Spec.Containers[0].Env)
		}
	}
}

// injector adds the sidecars "late" and "skipped" once.
func injector(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if !strings.Contains(string(review.Request.Object.Raw), `"name":"late"`) {
		review.Response.PatchType = new(admissionv1.PatchTypeJSONPatch)
		review.Response.Patch = []byte(`[{"op":"add","path":"/spec/containers/0","value":{"name":"late","image":"mesh"}},
			{"op":"add","path":"/spec/containers/-","value":{"name":"skipped","image":"mesh"}}]`)
	}
	if err := json.NewEncoder(w).Encode(review); err != nil {
		panic(err)
	}
}

func TestLateSidecars(t *testing.T) {
	s := newScope(t)
	w := s.replica()
	s.serve("sidecars", http.HandlerFunc(injector))
	namespace := s.namespace("podcreds.io/late-binding", "true")
	s.Account(namespace, "app", nil)
	pod := stack.NewPod(namespace, "app", "app")
	pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "app"}}
	pod.Annotations = map[string]string{"eks.amazonaws.com/skip-containers": " init , skipped"}
	pod = s.Pod(pod)
	var got []string
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		got = append(got, fmt.Sprint(c.Name, ":", len(c.Env)))
	}
	if want := []string{"init:0", "late:6", "app:6", "skipped:0"}; !slices.Equal(got, want) {
		t.Errorf("the containers have %v variables, want %v", got, want)
	}
	if third := ok(review(w, pod))(t); third.Patch != nil {
		t.Errorf("a third pass gives %s", third.Patch)
	}
}

func TestBesideTheManagedWebhookAndAnInjector(t *testing.T) {
	s := newScope(t)
	s.serve(managed.ConfigurationName, managed.Webhook{
		Region:      awsemu.Region,
		Associated:  func(_, account string) bool { return account == "known" },
		Annotations: func(string, string) map[string]string { return stack.IRSA("old") },
	})
	w := s.replica()
	s.serve("sidecars", http.HandlerFunc(injector))
	namespace := s.namespace()
	for _, account := range []string{"known", "unheard-of", "irsa"} {
		s.Account(namespace, account, stack.IRSA("old"))
		wantURI, wantRole := "", awsemu.RoleARN("old")
		if account != "irsa" {
			shared.AWS.Associate(namespace, account, "new")
			wantURI, wantRole = shared.AgentURL, ""
		}
		pod := s.Pod(stack.NewPod(namespace, account, account))
		for _, c := range pod.Spec.Containers {
			names := map[string]bool{}
			for _, v := range c.Env {
				names[v.Name] = true
			}
			if stack.Env(c, uriVariable) != wantURI || stack.Env(c, roleVariable) != wantRole || len(names) != len(c.Env) {
				t.Errorf("%s/%s has %v", account, c.Name, c.Env)
			}
		}
		if third := ok(review(w, pod))(t); third.Patch != nil {
			t.Errorf("%s: a third pass gives %s", account, third.Patch)
		}
	}
}

func TestTheAWSWebhooksSources(t *testing.T) {
	s := newScope(t)
	home, namespace := s.Namespace(nil), s.namespace()
	identities := filepath.Join(t.TempDir(), "identities.json")
	o := options("--namespace="+home, "--repair=false", "--watch-config-map", "--watch-container-credentials-config="+identities,
		"--compose-role-arn", "--logtostderr", "--v=2", "--token-audience= custom\n", "--annotation-prefix=Example.com")
	// The metadata service is the emulator's.
	o.NoEKS, o.Env = true, []string{"AWS_EC2_METADATA_DISABLED=false", "PODCREDS_TOKEN_EXPIRATION=900\r\n"}
	w := s.Webhook(o)
	s.register(w.Configuration())

	s.Account(namespace, "short", map[string]string{"example.com/role-arn": "team/app"})
	pod := s.Pod(stack.NewPod(namespace, "short", "short"))
	token := pod.Spec.Volumes[1].Projected.Sources[0].ServiceAccountToken
	if got := stack.Env(pod.Spec.Containers[0], roleVariable); got != awsemu.RoleARN("team/app") || token.Audience != "custom" || *token.ExpirationSeconds != 900 {
		t.Errorf("role %s with token %v", got, token)
	}

	s.Account(namespace, "app", nil)
	setRoles := func(text string) {
		s.Apply(fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {name: pod-identity-webhook, namespace: %s}, data: {config: %q}}`, home, text))
	}
	setRoles(`{"*/app":{"RoleARN":"arn:aws:iam::111122223333:role/mapped"}}`)
	awaitRule(t, shared, namespace, "app", "irsa")
	setRoles(`{"*/app":`)
	awaitLog(t, w, "keeping its last good content")
	wantRule(t, s.Pod(stack.NewPod(namespace, "after-damage", "app")), "irsa")

	s.Succeed(os.WriteFile(identities, fmt.Appendf(nil, `{"identities":[{"namespace":%q,"serviceAccount":"app"}]}`, namespace), 0o600))
	awaitRule(t, shared, namespace, "app", "eks")
	s.Succeed(os.Remove(identities))
	s.Succeed(shared.Client.CoreV1().ConfigMaps(home).Delete(t.Context(), "pod-identity-webhook", metav1.DeleteOptions{}))
	awaitRule(t, shared, namespace, "app", "")
}

func awaitLog(t *testing.T, w *stack.Webhook, text string) {
	t.Helper()
	wait.For(t, "a log line", func() error {
		if !strings.Contains(w.Logs(), text) {
			return fmt.Errorf("no %q in:\n%s", text, w.Tail(10))
		}
		return nil
	})
}
