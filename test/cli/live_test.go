package cli_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

var (
	comparisonSeed   = flag.Uint64("explain.seed", 1, "seed of the random changes")
	comparisonRounds = flag.Int("explain.rounds", 30, "how many random changes to make")
)

// liveView returns the flags for a way to the API server that forwards ports to the agent, as its kubelet would.
func liveView(t *testing.T, agent *stack.Agent) []string {
	t.Helper()
	link, err := shared.NewLink()
	shared.For(t).Succeed(err)
	link.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if path.Base(r.URL.Path) != "portforward" {
			return false
		}
		agent.ServePortForward(w, r)
		return true
	})
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	shared.For(t).Succeed(shared.WriteKubeconfig(kubeconfig, link.URL, shared.REST.BearerToken))
	return []string{"--kubeconfig", kubeconfig}
}

func runningOn(t *testing.T, agent *stack.Agent, namespace, name, account string) *corev1.Pod {
	t.Helper()
	pod := stack.NewPod(namespace, name, account)
	pod.Spec.NodeName = agent.Node
	return start(t, shared, pod, corev1.ConditionTrue)
}

func TestAChangedRoleAndACuredRefusal(t *testing.T) {
	t.Parallel()
	must, agent := shared.For(t), servedNode(t)
	ns := must.Namespace(nil)
	role := func(name string) string { return awsemu.RoleARN(ns + "-" + name) }
	shared.AWS.PutRole(awsemu.Role{ARN: role("old")})
	must.Account(ns, "app", nil)
	shared.AWS.Associate(ns, "app", role("old"))
	awaitMirrored(t, shared, ns, "app", role("old"))
	pod := refusedPod(t, agent, ns, "app")
	args := append(liveView(t, agent), "-n", ns, "app")
	explains(t, args, "TrustRefused", 1, "The trust policy of "+role("old"), "AccessDeniedException")
	refused := decode[status.Report](t, podcreds(t, "status", "-n", ns, "-o", "json").want(t, 1)).Refused
	if len(refused) != 1 || refused[0].Name != "pod/app" || refused[0].Detail != "TrustRefused" {
		t.Errorf("status lists %+v", refused)
	}
	if began := time.Now(); podcreds(t, append([]string{"explain", "--wait=1s"}, args...)...).code != 1 || time.Since(began) < time.Second {
		t.Error("--wait did not wait, or did not fail")
	}

	waited := make(chan result, 1)
	go func() { waited <- podcreds(t, append([]string{"explain", "--wait=2m"}, args...)...) }()
	shared.AWS.PutRole(awsemu.Role{ARN: role("old"), TrustPodIdentity: true})
	(<-waited).want(t, 0, "gets "+role("old")+" at its next request")
	must.Session(agent, must.Token(pod))
	wait.For(t, "status to drop the pod", func() error {
		r := podcreds(t, "status", "-n", ns)
		return r.matches(r.code, "no Event shows a refusal")
	})

	shared.AWS.PutLagged(awsemu.Association{Namespace: ns, ServiceAccount: "app", RoleARN: role("new")}, awsemu.Lag{Auth: time.Hour})
	explains(t, args, explain.ChangePending, 3, "it gets "+role("old")+" for now, and then "+role("new"), "The pod holds "+role("old")+" until ", "up to 90 s")

	must.Account(ns, "redeclared", nil)
	for _, name := range []string{"first", "second"} {
		must.Succeed(shared.Declare(t.Context(), ns, "redeclared", shared.AWS.PutRole(awsemu.Role{ARN: role(name), TrustAccounts: []string{ns + "/*"}})))
		if name == "first" {
			must.Session(agent, must.Token(runningOn(t, agent, ns, "redeclared", "redeclared")))
		}
	}
	args[len(args)-1] = "redeclared"
	explains(t, args, "", 0, "gets "+role("second")+" at its next request", "The pod holds "+role("first")+" until ", "CredentialsHeld")
	must.Succeed(undeclare(t, ns, "redeclared"))
	explains(t, args, "NoAssociation", 1, "The pod holds "+role("first")+" until ")
}

func undeclare(t *testing.T, namespace, account string) error {
	return shared.Client.RESTClient().Delete().AbsPath("/apis/podcreds.io/v1alpha1/namespaces", namespace, "associations", account).Do(t.Context()).Error()
}

func TestAWrongClusterNameIsNamed(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	agent := must.Agent(stack.Options{NoWait: true, Flags: []string{"--cluster-name=tset"}})
	start(t, shared, systemPod(t, shared, "podcreds", agent.Node), corev1.ConditionTrue)
	ns := must.Namespace(nil)
	associate(t, shared, ns, "app")
	runningOn(t, agent, ns, "app", "app")
	explains(t, append(liveView(t, agent), "-n", ns, "app"), "WrongCluster", 1, "EKS cluster tset in us-west-2", "Correct the chart's clusterName")
}

// TestExplainIsNeverWrong compares explain with a real request, after each of many random changes and faults.
func TestExplainIsNeverWrong(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*comparisonSeed, 0))
	must, agent := shared.For(t), servedNode(t)
	ns, live := must.Namespace(stack.LateBinding()), liveView(t, agent)
	var pods []*corev1.Pod
	for i := range 6 {
		account := fmt.Sprint("app-", i/2)
		if i%2 == 0 {
			must.Account(ns, account, nil)
		}
		pods = append(pods, runningOn(t, agent, ns, fmt.Sprint("pod-", i), account))
	}
	roles := []string{ns + "-a", ns + "-b", ns + "-c"}
	trust := func(role string, trusts bool) {
		shared.AWS.PutRole(awsemu.Role{ARN: role, TrustPodIdentity: trusts, TrustAccounts: map[bool][]string{true: {ns + "/*"}}[trusts]})
	}
	for _, role := range roles {
		trust(role, true)
	}

	seen := map[string]int{}
	for range *comparisonRounds {
		pod, role := pods[random.IntN(len(pods))], roles[random.IntN(len(roles))]
		account, change := pod.Spec.ServiceAccountName, random.IntN(12)
		switch change {
		case 0, 1:
			shared.AWS.Associate(ns, account, role)
			awaitMirrored(t, shared, ns, account, awsemu.RoleARN(role))
		case 2:
			shared.AWS.Dissociate(ns, account)
			awaitMirrored(t, shared, ns, account, "")
		case 3, 4:
			must.Succeed(shared.Declare(t.Context(), ns, account, role))
		case 5:
			// There may be none.
			_ = undeclare(t, ns, account)
		case 6, 7, 8:
			trust(role, random.IntN(2) == 0)
		case 9, 10:
			outages.Store(ns, []*awsemu.Error{nil, nil, &awsemu.Throttled, &awsemu.ServiceUnavailable}[random.IntN(4)])
		default:
			must.Succeed(agent.Restart(t.Context()))
		}

		token := must.Token(pod)
		said := podcreds(t, append(live, "explain", "-n", ns, pod.Name, "-o", "json")...)
		verdict := decode[explain.Report](t, said).Pods[0]
		reply := must.Fetch(agent, token)
		session, _ := shared.AWS.Session(reply.AccessKeyID)
		seen[fmt.Sprint(verdict.Verdict, " ", verdict.Cause)]++
		// A call that the agent made after its report may have changed the answer, if the agent had credentials to lose.
		overtaken := verdict.Credentials != nil && shared.AWS.Count(func(c awsemu.Call) bool {
			return c.PodUID == string(pod.UID) && c.Time.After(verdict.LastExchange.Time)
		}) > 0
		if !overtaken && (verdict.Verdict == check.OK && (!reply.OK() || session.RoleARN != verdict.Role) || verdict.Verdict == check.Problem && reply.OK()) {
			t.Fatalf("after change %d a request got %s %s, but explain said: %s", change, reply, session.RoleARN, said)
		}
	}
	if t.Log(seen); seen["ok "] == 0 || seen["problem NoAssociation"] == 0 {
		t.Error("the comparison met too few verdicts")
	}
}
