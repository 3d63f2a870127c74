package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/cli/list"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/deploy"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

func TestListShowsEveryWayToARole(t *testing.T) {
	t.Parallel()
	must := shared.For(t)
	ns := must.Namespace(map[string]string{wiring.RepairLabel: "false"})
	for _, name := range []string{"default", "early", "declared", "idle", "late"} {
		must.Account(ns, name, nil)
	}
	must.Account(ns, "irsa", stack.IRSA("reader"))
	must.Pod(stack.NewPod(ns, "early", "early"))
	for _, account := range []string{"early", "declared", "missing"} {
		must.Succeed(shared.Declare(t.Context(), ns, account, "team/"+ns))
	}
	associate(t, shared, ns, "api")
	for i := range 2 {
		must.Pod(replica(ns, fmt.Sprint("api-", i), "api", "api"))
	}
	keys, late := stack.NewPod(ns, "keys", "api"), stack.NewPod(ns, "late", "late")
	keys.Spec.Containers[0].Env, late.Labels = []corev1.EnvVar{{Name: "AWS_ACCESS_KEY_ID", Value: "secret"}}, stack.LateBinding()
	fargate := stack.NewPod(ns, "fargate", "declared")
	fargate.Spec.SchedulerName = "fargate-scheduler"
	for _, pod := range []*corev1.Pod{keys, late, fargate, stack.NewPod(ns, "declared", "declared"), stack.NewPod(ns, "irsa", "irsa"), stack.NewPod(ns, "plain", "default")} {
		must.Pod(pod)
	}

	rows := func(args ...string) (lines []string) {
		for _, row := range decode[list.Report](t, podcreds(t, append([]string{"list", "-o", "json"}, args...)...).want(t, 0)).Rows {
			lines = append(lines, fmt.Sprint(row.ServiceAccount, " ", row.Via, " ", strings.TrimPrefix(row.Role, awsemu.RoleARN("")), " ", row.Pods, " ", row.Workloads))
		}
		return lines
	}
	wait.For(t, "the leader's report of the mirror", func() error { return podcreds(t, "list", "-n", ns).matches(0) })
	declared := []string{"declared Declared team/" + ns + " 2 [pod/declared pod/fargate]", "early Declared team/" + ns + " 0 []", "missing Declared team/" + ns + " 0 []"}
	if diff := cmp.Diff([]string{
		"api EKS api 2 [deployment/api]", "api Keys  1 [pod/keys]", declared[0], "default NodeRole  1 [pod/plain]",
		declared[1], "early NodeRole  1 [pod/early]", "irsa IRSA reader 1 [pod/irsa]", "late None  1 [pod/late]", declared[2],
	}, rows("-n", ns)); diff != "" {
		t.Error(diff)
	}
	for _, role := range []string{" " + strings.ToUpper(ns) + "\n", awsemu.RoleARN(ns)} {
		if diff := cmp.Diff(declared, rows("-A", "--role", role)); diff != "" {
			t.Errorf("--role %q: %s", role, diff)
		}
	}
	podcreds(t, "list", "-n", ns, "-o", "wide").want(t, 0, "SOURCE", " a-")
	podcreds(t, "list", "-n", ns, "--as", tenant(t, ns)).want(t, 3, " Unknown ", "you may not list mirroredassociations")
}

func TestMigratesOutputWorksAndTextStaysText(t *testing.T) {
	t.Parallel()
	must, agent := shared.For(t), servedNode(t)
	ns := must.Namespace(map[string]string{wiring.RepairLabel: "false"})
	const irsaTrust = `{"Effect":"Allow","Principal":{"Federated":"provider"},"Action":"sts:AssumeRoleWithWebIdentity"}`
	role := shared.AWS.PutRole(awsemu.Role{ARN: "$(touch${IFS}made)/%{'\"`\\/" + ns, TrustDocument: `{"Version":"2012-10-17","Statement":` + irsaTrust + `}`})
	for name, role := range map[string]string{
		"0.api": role, "worker": role, "fargate": role, "foreign": "arn:aws:iam::444455556666:role/far", "odd": "arn:x\x1b[2J\ntouch made",
	} {
		must.Account(ns, name, map[string]string{"eks.amazonaws.com/role-arn": role})
	}
	associate(t, shared, ns, "neighbour")
	api, fargate := replica(ns, "api-1", "api", "0.api"), replica(ns, "batch-1", "batch", "fargate")
	api.Spec.NodeName, fargate.Spec.SchedulerName, fargate.OwnerReferences[0].Kind = agent.Node, "fargate-scheduler", "x\ntouch made #"
	must.Pod(api)
	must.Pod(fargate)
	migrate := func(format string, texts ...string) string {
		return podcreds(t, "migrate", "-n", ns, "-o", format).want(t, 0, texts...).stdout
	}
	wait.For(t, "the leader's report", func() error { return podcreds(t, "migrate", "-n", ns).matches(0) })
	script := migrate("text", "/batch-5d8f runs on Fargate", "in another AWS account", "is not the ARN of a role", "rollout restart deployment/api")
	objects, module := migrate("yaml", "sts:AssumeRoleWithWebIdentity", "role-arn-"), t.TempDir()

	must.Succeed(os.WriteFile(filepath.Join(module, "main.tf"), []byte(migrate("terraform", `"sa_`+ns+`__0_api"`)), 0o600))
	terraform := deploy.Terraform(t, module)
	terraform("fmt", "-check", "-diff")
	terraform("validate")

	admin := shared.AWS.Login(shared.AWS.PutRole(awsemu.Role{ARN: ns + "-admin", Allow: []string{"*"}}))
	env := append(shared.AWSEnv(), "PATH="+filepath.Dir(tools.Path(t, "aws"))+":"+os.Getenv("PATH"),
		"AWS_ACCESS_KEY_ID="+admin.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+admin.SecretAccessKey, "AWS_SESSION_TOKEN="+admin.SessionToken)
	run(t, env, tools.Path(t, "sh"), "-ec", script+"test ! -e made").want(t, 0)
	run(t, []string{"PATH=" + t.TempDir()}, tools.Path(t, "sh"), "-c", script).want(t, 1, "aws")
	trust := strings.Join(strings.Fields(shared.AWS.TrustDocument(role)), "")
	for _, part := range []string{irsaTrust, `"Version"`, `kubernetes-service-account":"0.api"`, `kubernetes-service-account":"worker"`, `eks-cluster-name":"test"`} {
		if !strings.Contains(trust, part) || strings.Contains(trust, "fargate") {
			t.Errorf("want %s and no blocked service account in %s", part, trust)
		}
	}
	api.Name = "api-2"
	if api = must.Pod(api); stack.Env(api.Spec.Containers[0], wiring.EnvRoleARN) != "" || must.Session(agent, must.Token(api)).RoleARN != role {
		t.Errorf("a new pod has the variables %v", api.Spec.Containers[0].Env)
	}
	wait.For(t, "the mirror", func() error { return podcreds(t, "migrate", "-n", ns).matches(0, "It already has an association") })

	must.Apply(objects)
	stored, err := shared.Client.RESTClient().Get().AbsPath("/apis/podcreds.io/v1alpha1/namespaces", ns, "associations").DoRaw(t.Context())
	if err != nil || strings.Count(string(stored), `"kind":"Association"`) != 4 || !strings.Contains(string(stored), fmt.Sprintf("%q", role)) {
		t.Errorf("want the Associations of 0.api, fargate, foreign and worker: %s, %v", stored, err)
	}
}
