package cli_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

func deployment(namespace, name, account string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: %s, name: %s}
spec:
  selector: {matchLabels: {app: %[2]s}}
  template:
    metadata: {labels: {app: %[2]s}}
    spec: {serviceAccountName: %s, containers: [{name: app, image: app}]}`, namespace, name, account)
}

// replica returns a pod as a Deployment's ReplicaSet makes it.
func replica(namespace, name, owner, account string) *corev1.Pod {
	pod := stack.NewPod(namespace, name, account)
	pod.Labels = map[string]string{"app": owner, "pod-template-hash": "5d8f"}
	pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: owner + "-5d8f", UID: "1", Controller: new(true)}}
	return pod
}

// servedNode returns a node with a real agent, and a Ready pod that stands for it.
func servedNode(t *testing.T) *stack.Agent {
	t.Helper()
	agent := shared.For(t).Agent(stack.Options{Flags: []string{"--hold=200ms"}})
	start(t, shared, systemPod(t, shared, "podcreds", agent.Node), corev1.ConditionTrue)
	return agent
}

// refusedPod starts a pod that has asked its agent in vain.
func refusedPod(t *testing.T, agent *stack.Agent, namespace, account string) *corev1.Pod {
	t.Helper()
	must := shared.For(t)
	pod := stack.NewPod(namespace, account, account)
	pod.Spec.NodeName = agent.Node
	pod = start(t, shared, pod, corev1.ConditionFalse)
	token := must.Token(pod)
	wait.For(t, "an Event", func() error {
		reply := must.Fetch(agent, token)
		events, err := shared.Events(t.Context(), pod)
		if len(events) == 0 {
			err = errors.Join(err, errors.New(reply.String()))
		}
		return err
	})
	return pod
}

// nextSecond lets time stamps, which are whole seconds, show an order.
func nextSecond(t *testing.T) {
	t.Helper()
	shared.For(t).Succeed(wait.Sleep(t.Context(), time.Second))
}

func TestTenantGetsTheAgentsAnswerFromEvents(t *testing.T) {
	t.Parallel()
	must, agent := shared.For(t), servedNode(t)
	ns := must.Namespace(stack.LateBinding())
	as := func(pod string) []string { return []string{"-n", ns, pod, "--as", ns} }
	tenant(t, ns)

	must.Account(ns, "lost", nil)
	pod := refusedPod(t, agent, ns, "lost")
	report := explains(t, as("lost"), "NoAssociation", 1, "--cluster-name test --namespace "+ns+" --service-account lost", "no restart", "you may not list pods in namespace kube-system")
	if id := report.Pods[0].LastExchange.RequestID; shared.AWS.Count(func(c awsemu.Call) bool { return c.RequestID == id && c.PodUID == string(pod.UID) }) != 1 {
		t.Errorf("AWS had no request %q for the pod", id)
	}
	shared.AWS.Associate(ns, "lost", "found")
	must.Session(agent, must.Token(pod))
	explains(t, as("lost"), "", 0, "was given "+awsemu.RoleARN("found"), "from the pod's Events")

	must.Account(ns, "declared", nil)
	role := shared.AWS.PutRole(awsemu.Role{ARN: ns + "-distrusts"})
	must.Succeed(shared.Declare(t.Context(), ns, "declared", role))
	refusedPod(t, agent, ns, "declared")
	provider := strings.TrimPrefix(controlplane.Issuer, "https://")
	subject := `:sub": "system:serviceaccount:` + ns + `:declared"`
	explains(t, as("declared"), "TrustRefused", 1, "The trust policy of "+role+" needs", subject)
	explains(t, []string{"-n", ns, "declared"}, "TrustRefused", 1, "Declared association gives "+role, "from the pod's Events, not from the agent: the port-forward failed",
		`"Federated": "arn:aws:iam::`+awsemu.AccountID+`:oidc-provider/`+provider+`"`, provider+subject, provider+`:aud": "pods.eks.amazonaws.com"`)
}

func TestPodThatCameFirst(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	ns := must.Namespace(nil)
	associate(t, shared, ns, "neighbour")
	must.Account(ns, ns, nil)
	must.Pod(replica(ns, "api-1", "api", ns))
	admin, user := []string{"-n", ns, "api-1"}, []string{"-n", ns, "api-1", "--as", tenant(t, ns)}
	restart := "kubectl -n " + ns + " rollout restart deployment/api"
	explains(t, admin, "NoAssociation", 1, "rule none", "is misspelt: neighbour.", restart)
	explains(t, user, explain.NotWired, 1, "is not known", "create-pod-identity-association", restart)

	shared.AWS.Associate("elsewhere", ns, "api")
	explains(t, admin, explain.AssociationElsewhere, 1, "is in namespace elsewhere")

	nextSecond(t)
	shared.AWS.Associate(ns, ns, "api")
	explains(t, admin, explain.AdmittedBeforeAssociation, 1, "created before its association", "Repair: ", restart, wiring.LateBindingLabel+"=true")
	explains(t, user, explain.NotWired, 1, "although its service account has an association", restart)
}

func TestWorkloadsAndAccounts(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	ns := must.Namespace(nil)
	must.Account(ns, "irsa", stack.IRSA("reader"))
	must.Apply(deployment(ns, "api", "irsa"))
	explains(t, []string{"-n", ns, "deploy/api"}, "", 0, "has no pod", "rule irsa")

	for i := range 3 {
		must.Pod(replica(ns, fmt.Sprint("api-", i), "api", "irsa"))
	}
	stranger := stack.NewPod(ns, "stranger", "irsa")
	stranger.Labels = map[string]string{"app": "api", wiring.SkipLabel: ""}
	must.Pod(stranger)
	if report := explains(t, []string{"-n", ns, "deployments.apps", "api"}, "", 0, "The same outcome for 2 more pods", awsemu.RoleARN("reader")); len(report.Pods) != 3 {
		t.Errorf("got %d pods", len(report.Pods))
	}
	explains(t, []string{"-n", ns, "deploy/api", "--limit", "1"}, "", 3, "2 more pods not examined")
	explains(t, []string{"-n", ns, "sa/irsa"}, explain.SkipLabel, 1, "Pod "+ns+"/stranger", "Pod "+ns+"/api-")

	must.Succeed(shared.Declare(t.Context(), ns, "irsa", "writer"))
	explains(t, []string{"-n", ns, "api-0"}, explain.ShadowedByIRSA, 1, "annotate serviceaccount irsa eks.amazonaws.com/role-arn-")

	associate(t, shared, ns, "idle")
	explains(t, []string{"-n", ns, "sa/idle"}, "", 0, "rule eks", awsemu.RoleARN("idle"))
}

func TestCronJobIsJudgedByItsLastPod(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	ns := must.Namespace(nil)
	must.Account(ns, ns, nil)
	spec := `{template: {spec: {serviceAccountName: ` + ns + `, restartPolicy: Never, containers: [{name: app, image: app}]}}}`
	must.Apply(`{apiVersion: batch/v1, kind: CronJob, metadata: {namespace: ` + ns + `, name: nightly}, spec: {schedule: "@daily", jobTemplate: {spec: ` + spec + `}}}`)
	explains(t, []string{"-n", ns, "cj/nightly"}, "NoAssociation", 1, "has no pod")

	kubectl := func(args ...string) string {
		return run(t, []string{"KUBECONFIG=" + shared.Kubeconfig}, tools.Path(t, "kubectl"), append(args, "-n", ns)...).want(t, 0).stdout
	}
	kubectl("create", "job", "run", "--from=cronjob/nightly")
	job, err := shared.Client.BatchV1().Jobs(ns).Get(t.Context(), "run", metav1.GetOptions{})
	must.Succeed(err)
	pod := stack.NewPod(ns, "run-1", ns)
	pod.Labels, pod.OwnerReferences = job.Spec.Template.Labels, []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: "run", UID: job.UID, Controller: new(true)}}
	must.Pod(pod)
	kubectl("patch", "pod", "run-1", "--subresource=status", "-p", `{"status":{"phase":"Failed"}}`)
	for _, target := range []string{"cj/nightly", "job/run"} {
		explains(t, []string{"-n", ns, target}, "NoAssociation", 1, "Pod "+ns+"/run-1", "run job/run again")
	}
}

func TestNetworkPolicies(t *testing.T) {
	t.Parallel()
	must, agent := shared.For(t), servedNode(t)
	ns := must.Namespace(nil)
	associate(t, shared, ns, "app")
	pod := stack.NewPod(ns, "app", "app")
	pod.Spec.NodeName, pod.Labels = agent.Node, map[string]string{"app": "a"}
	start(t, shared, pod, corev1.ConditionTrue)
	must.Apply(`{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: ` + ns + `, name: deny}, spec: {podSelector: {}, policyTypes: [Egress]}}`)
	explains(t, []string{"-n", ns, "app"}, explain.NoLiveView, 3, "NetworkPolicy: policy deny limits", "127.0.0.1/32")

	must.Apply(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ciliumnetworkpolicies.cilium.io}
spec:
  group: cilium.io
  scope: Namespaced
  names: {kind: CiliumNetworkPolicy, plural: ciliumnetworkpolicies}
  versions: [{name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]`)
	must.Apply(`{apiVersion: cilium.io/v2, kind: CiliumNetworkPolicy, metadata: {namespace: ` + ns +
		`, name: world}, spec: {endpointSelector: {matchLabels: {"k8s:app": a}}, egress: [{toEntities: [world]}]}}`)
	explains(t, []string{"-n", ns, "app"}, explain.NoLiveView, 3, "CiliumPolicy: policy deny, world limits", "toEntities: [host]")
}

func TestSecretsNeverShow(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	must := shared.For(t)
	ns := must.Namespace(nil)
	associate(t, shared, ns, "app")
	pod := stack.NewPod(ns, "app", "app")
	pod.Annotations = map[string]string{corev1.LastAppliedConfigAnnotation: secret}
	pod.Spec.Containers[0].Args = []string{secret}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HTTP_PROXY"} {
		pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: name, Value: secret})
	}
	pod.Spec.Containers = append(pod.Spec.Containers,
		corev1.Container{Name: "login", Image: "app", Env: []corev1.EnvVar{{Name: wiring.EnvFullURI, Value: "http://me:" + secret + "@127.0.0.1/" + secret + "?" + secret}}},
		corev1.Container{Name: "own", Image: "app", Env: []corev1.EnvVar{
			{Name: wiring.EnvFullURI, Value: "https://vault.invalid/" + secret}, {Name: "AWS_CONTAINER_AUTHORIZATION_TOKEN", Value: secret},
		}})
	must.Pod(pod)
	explains(t, []string{"-n", ns, "app"}, explain.ShadowedByKeys, 1, "login: asks 127.0.0.1", "own: has a credential endpoint of its own")
	explains(t, []string{"-n", ns, "app", "-c", "own"}, explain.OptedOut, 1)
	podcreds(t, "status", "-n", ns).want(t, 1, "Using other credentials", "ShadowedByKeys")
	podcreds(t, "explain", "-n", ns, "sa/apq").want(t, 2, "The nearest name is app")
	podcreds(t, "explain", "-n", ns, "app", "-c", "typo").want(t, 2, `has no container "typo"`)
	for _, args := range [][]string{{"explain", "app"}, {"explain", "app", "-c", "login"}, {"explain", "sa/app"}, {"status"}, {"list"}, {"migrate"}} {
		for _, format := range []string{"text", "json"} {
			if r := podcreds(t, append(args, "-n", ns, "-o", format)...); strings.Contains(r.String(), secret) || r.stdout == "" {
				t.Errorf("%v: %s", args, r)
			}
		}
	}
}

func TestTextFromTheClusterStaysText(t *testing.T) {
	t.Parallel()
	const odd = "x\x1b[2J\u009b\u202e\r\n  ok'; touch made; echo \"$(touch made)\\"
	must, agent := shared.For(t), servedNode(t)
	ns := must.Namespace(nil)
	associate(t, shared, ns, "app")
	skipped := replica(ns, "skipped", "api", "app")
	skipped.Labels[wiring.SkipLabel], skipped.OwnerReferences[0].Name = "", odd+"-5d8f"
	must.Pod(skipped)
	wired := replica(ns, "wired", "api", "app")
	wired.Spec.NodeName, wired.OwnerReferences[0].Kind = agent.Node, odd
	wired = must.Pod(wired)
	_, err := shared.Client.CoreV1().Events(ns).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "odd"}, Source: corev1.EventSource{Component: "podcreds-agent"}, Reason: odd, Message: odd,
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: ns, Name: wired.Name, UID: wired.UID},
	}, metav1.CreateOptions{})
	must.Succeed(err)

	for _, args := range [][]string{{"explain", "skipped"}, {"explain", "wired"}, {"status"}, {"list"}, {"status", "--context", odd[:8]}} {
		for _, format := range []string{"text", "json"} {
			r := podcreds(t, append(args, "-n", ns, "-o", format)...)
			out := r.stdout + r.stderr
			if !strings.Contains(strings.ToLower(out), "[2j") || strings.Contains(out, "\n  ok'") ||
				strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
				t.Errorf("%v as %s: %q", args, format, out)
			}
		}
	}

	// A shell that is given the suggested command passes the name on as one word.
	fixes := decode[explain.Report](t, podcreds(t, "explain", "-n", ns, "skipped", "-o", "json")).Pods[0].Chain[0].Fixes
	dir := t.TempDir()
	script := "cd " + dir + `; kubectl() { echo "$#"; }; ` + string(fixes[len(fixes)-1].Command)
	r := run(t, []string{"PATH=" + os.Getenv("PATH")}, tools.Path(t, "sh"), "-c", script)
	if _, err := os.Stat(filepath.Join(dir, "made")); r.stdout != "5\n" || err == nil {
		t.Errorf("%s ran as: %s", script, r)
	}
}
