package agent_test

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

func (n *node) manifest(account, spec string) string {
	return fmt.Sprintf("{apiVersion: podcreds.io/v1alpha1, kind: Association, metadata: {namespace: %s, name: %s}, spec: {%s}}", n.namespace, account, spec)
}

// trusted makes a role that trusts the namespace's account "app".
func (n *node) trusted(role string) string {
	return n.s.AWS.PutRole(awsemu.Role{ARN: role, TrustAccounts: []string{n.namespace + "/app"}, MaxDuration: 2 * time.Hour})
}

func (n *node) kubectl(stdin string, args ...string) {
	n.t.Helper()
	cmd := exec.Command(tools.Path(n.t, "kubectl"), append(args, "--kubeconfig", n.s.Kubeconfig, "--cache-dir", n.t.TempDir())...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		n.t.Fatalf("kubectl: %v: %s", err, out)
	}
}

func TestWithoutEKSARunningPodFollowsItsAssociation(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{Agent: &stack.Options{NoEKS: true}, Webhook: &stack.Options{NoEKS: true}})
	must := s.For(t)
	n := &node{Must: must, t: t, s: s, agent: s.Agent, namespace: must.Namespace(stack.LateBinding())}
	pod, token := n.pod("app", "")
	workload := n.Workload(pod)

	for _, role := range []string{"first", "second"} {
		n.kubectl("# as a user would write it\n"+n.manifest("app", "roleArn: '"+n.trusted(role)+"'"), "apply", "-f", "-")
		n.await(token, role)
		if identity, err := workload.CallerIdentity(t.Context()); err != nil || identity.Role() != role {
			t.Errorf("the SDK is %+v, want %s: %v", identity, role, err)
		}
	}
	n.kubectl("", "delete", "association", "app", "-n", n.namespace, "--wait=false")
	n.await(token, "403 NoAssociation")
	n.expect(token, "403 NoAssociation", "Create an Association", "named app in namespace "+n.namespace)

	if calls := s.AWS.Count(func(c awsemu.Call) bool { return !strings.HasPrefix(c.Action, "sts:") }); calls > 0 {
		t.Errorf("%d calls to EKS or instance metadata", calls)
	}
}

func TestATargetRoleWithAnExternalIDAndAFixedSessionName(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{Flags: []string{"--max-credential-retention-before-renewal=1s", "--hold=1s"}})
	source := shared.AWS.PutRole(awsemu.Role{ARN: "source", TrustAccounts: []string{n.namespace + "/app"}, Allow: []string{awsemu.AssumeRole}})
	target := shared.AWS.PutRole(awsemu.Role{ARN: "arn:aws:iam::444455556666:role/data/target", TrustRoles: []string{source}, ExternalID: "shop-7"})
	const policy = `{"Statement":[{"Effect":"Allow","Action":"s3:GetObject","Resource":"*"}]}`
	declare := func(externalID string) {
		n.Apply(n.manifest("app", fmt.Sprintf("roleArn: %q, targetRoleArn: %q, externalId: %s, sessionName: kafka, duration: 30m, policy: %q",
			source, target, externalID, policy)))
	}
	pod, token := n.pod("app", "")
	declare("wrong")
	n.await(token, "503 TrustRefused")
	n.expect(token, "503 TrustRefused", target, source, "external id")

	declare("shop-7")
	keys := map[string]bool{}
	wait.For(t, "two renewals", func() error {
		session := n.Session(n.agent, token)
		if session.RoleARN != target || session.Name != "kafka" || session.Policy != policy || session.PodUID != string(pod.UID) ||
			time.Until(session.Expiration) > 30*time.Minute || time.Until(session.Expiration) < 20*time.Minute {
			t.Fatalf("the session is %s of %s until %s, with policy %q", session.Name, session.RoleARN, session.Expiration, session.Policy)
		}
		if keys[session.AccessKeyID] = true; len(keys) < 3 {
			return errors.New("not yet")
		}
		return nil
	})
	if account := n.expect(token, "target").AccountID; account != "444455556666" {
		t.Errorf("AccountId is %s", account)
	}
}

func TestSTSRefusalsSayWhy(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{NoEKS: true, Flags: []string{"--backfill-window=0s", "--token-audience=pods.eks.amazonaws.com,kops"}})
	pod, token := n.pod("app", "")

	n.Succeed(shared.Declare(t.Context(), n.namespace, "app", shared.AWS.PutRole(awsemu.Role{ARN: "not-ours", TrustAccounts: []string{"other/app"}})))
	n.await(token, "403 TrustRefused")
	n.expect(token, "403 TrustRefused", "STS refused", "trust policy of "+awsemu.RoleARN("not-ours"), "system:serviceaccount:"+n.namespace+":app", "AWS request id")

	n.Apply(n.manifest("app", "duration: 12h, roleArn: '"+n.trusted("short")+"'"))
	n.await(token, "403 RequestRejected")
	n.expect(token, "403 RequestRejected", "duration against the role's maximum")

	n.Apply(n.manifest("app", "duration: 2h, roleArn: '"+n.trusted("short")+"'"))
	if session := n.Session(n.agent, token); session.Name != n.namespace+".app" || time.Until(session.Expiration) < 110*time.Minute {
		t.Errorf("the session is %s until %s", session.Name, session.Expiration)
	}

	pod, _ = n.podOf("other-audience", pod.Spec.ServiceAccountName)
	token, err := shared.ProjectToken(t.Context(), pod, "kops", time.Hour)
	n.Succeed(err)
	n.expect(token, "403 TokenRejected", "IAM OIDC provider", "audience in its client list")
}

func TestABadAssociationIsRejectedAtApplyTime(t *testing.T) {
	t.Parallel()
	n := &node{Must: shared.For(t), t: t, s: shared, namespace: shared.For(t).Namespace(nil)}
	const role, target = "roleArn: 'arn:aws:iam::111122223333:role/app'", ", targetRoleArn: 'arn:aws:iam::444455556666:role/b'"
	policy := func(text string) string { return fmt.Sprintf("%s, policy: %q", role, text) }
	const statement = `{"Effect":"Allow","Action":["s3:Get*","s3:List*"],"Resource":"arn:aws:s3:::b/${aws:userid}/{\"[","Condition":{"Bool":{"aws:SecureTransport":true}}}`
	for spec, field := range map[string]string{
		role: "",
		"roleArn: 'arn:aws-us-gov:iam::111122223333:role/team/a+b=c,d.e@f'": "",
		role + target + ", externalId: 'a:b/c', duration: 1h":               "",
		role + ", duration: 1h30m, sessionName: me@example":                 "",
		policy(`{"Version":"2012-10-17","Statement":[` + statement + `]}`):  "",
		policy("{\r\n  \"Statement\" : " + statement + "\r\n}\r\n"):         "",

		"":             "spec.roleArn",
		"roleArn: app": "spec.roleArn",
		"roleArn: 'arn:aws:iam::111122223333:user/app'":                 "spec.roleArn",
		"roleArn: 'arn:aws:iam::1111:role/app'":                         "spec.roleArn",
		`roleArn: "arn:aws:iam::111122223333:role/app\n"`:               "spec.roleArn",
		role + ", targetRoleArn: b":                                     "spec.targetRoleArn",
		role + ", targetRoleArn: 'arn:aws-cn:iam::444455556666:role/b'": "spec.targetRoleArn",
		role + ", externalId: lonely":                                   "spec.externalId",
		role + target + ", externalId: 'a b'":                           "spec.externalId",
		role + ", sessionName: 'a b'":                                   "spec.sessionName",
		role + ", sessionName: a":                                       "spec.sessionName",
		role + ", sessionName: " + strings.Repeat("a", 65):              "spec.sessionName",
		role + ", duration: 14m":                                        "spec.duration",
		role + ", duration: 13h":                                        "spec.duration",
		role + ", duration: '3600'":                                     "spec.duration",
		role + ", duration: 3600":                                       "spec.duration",
		role + target + ", duration: 2h":                                "spec.duration",
		policy("Statement: []"):                                         "spec.policy",
		policy(`{"Version":"2012-10-17"}`):                              "spec.policy",
		policy(`{"Statement":[` + statement + `,]}`):                    "spec.policy",
		policy(`{"Statement":[` + statement + `}`):                      "spec.policy",
		policy(`{"Statement":[` + statement + statement + `]}`):         "spec.policy",
		policy(`{"Statement":[{"Effect":“Allow”}]}`):                    "spec.policy",
		policy(`{"Statement":"` + strings.Repeat("a", 2048) + `"}`):     "spec.policy",
	} {
		err := shared.Apply(t.Context(), []byte("---\n#\n"+n.manifest(shared.Name("app"), spec)))
		if (err == nil) != (field == "") || err != nil && !strings.Contains(err.Error(), field) {
			t.Errorf("%.150s: got %v, want a complaint about %q", spec, err, field)
		}
	}
}

func TestWhileEKSAuthIsDownOnlyACurrentMirrorLetsSTSServe(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{AWS: func(s *awsemu.Settings) { s.EKSAuth.Outage = awsemu.Unavailable }})
	n := newNode(t, s, stack.Options{Flags: []string{"--hold=1s"}})
	n.Succeed(s.Declare(t.Context(), n.namespace, "app", n.trusted("declared")))
	_, token := n.pod("app", "")
	n.expect(token, "503 UpstreamUnavailable")
	n.Webhook(stack.Options{})
	n.await(token, "declared")
}
