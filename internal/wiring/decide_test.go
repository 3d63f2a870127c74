package wiring_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"podcreds.io/podcreds/internal/wiring"
)

func TestRuleOrder(t *testing.T) {
	s, pod := wiring.Defaults(), &wiring.Pod{Labels: map[string]string{wiring.SkipLabel: "false"}}
	f := wiring.Facts{
		EKS: true, Account: wiring.Account{Role: role}, Mapped: wiring.MappedRole{RoleARN: role},
		Declared: true, Expected: true, Namespace: wiring.On,
	}
	for _, step := range []struct {
		want wiring.Rule
		next func()
	}{
		{wiring.RuleSkipped, func() { pod = &wiring.Pod{Annotations: map[string]string{"kubernetes.io/config.mirror": ""}} }},
		{wiring.RuleSkipped, func() { pod = &wiring.Pod{} }},
		{wiring.RuleEKS, func() { f.EKS = false }},
		{wiring.RuleIRSA, func() { f.Account.Role = "" }},
		{wiring.RuleIRSA, func() { f.Mapped.RoleARN = "" }},
		{wiring.RuleDeclared, func() { f.Declared = false }},
		{wiring.RuleExpected, func() { f.Expected = false }},
		{wiring.RuleLateBinding, func() { f.Namespace = wiring.Unset }},
		{wiring.RuleNone, func() {}},
	} {
		if got := s.Decide(pod, f).Rule; got != step.want {
			t.Errorf("%+v gives %s, want %s", f, got, step.want)
		}
		step.next()
	}
}

func TestLateBindingCoverage(t *testing.T) {
	labelled := func(value string) map[string]string { return map[string]string{wiring.LateBindingLabel: value} }
	waits := func(value string) map[string]string { return map[string]string{wiring.WaitAnnotation: value} }
	for name, c := range map[string]struct {
		mode               wiring.Mode
		pod                wiring.Pod
		account, namespace wiring.Toggle
		want               bool
	}{
		"opt-in":                   {mode: wiring.Labelled},
		"namespace":                {mode: wiring.Labelled, namespace: wiring.On, want: true},
		"account over namespace":   {mode: wiring.Labelled, account: wiring.Off, namespace: wiring.On},
		"pod over account":         {mode: wiring.Labelled, pod: wiring.Pod{Labels: labelled("TRUE")}, account: wiring.Off, want: true},
		"nonsense does not decide": {mode: wiring.Labelled, pod: wiring.Pod{Labels: labelled("x")}, account: wiring.On, want: true},
		"all":                      {mode: wiring.All, want: true},
		"all, opted out":           {mode: wiring.All, namespace: wiring.Off},
		"all, kube-system":         {mode: wiring.All, pod: wiring.Pod{Namespace: "kube-system"}},
		"all, host network":        {mode: wiring.All, pod: wiring.Pod{HostNetwork: true}},
		"all, Windows":             {mode: wiring.All, pod: wiring.Pod{Windows: true}},
		"waits":                    {mode: wiring.Labelled, pod: wiring.Pod{Annotations: waits("60s")}, want: true},
		"waits for no time":        {mode: wiring.Labelled, pod: wiring.Pod{Annotations: waits("0")}},
		"waits, opted out":         {mode: wiring.Labelled, pod: wiring.Pod{Annotations: waits("60s")}, namespace: wiring.Off},
		"kube-system by label":     {mode: wiring.All, pod: wiring.Pod{Namespace: "kube-system"}, account: wiring.On, want: true},
	} {
		s := wiring.Settings{LateBinding: c.mode}
		if got := s.Decide(&c.pod, wiring.Facts{Account: wiring.Account{LateBinding: c.account}, Namespace: c.namespace}); got.LateBound != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestInspect(t *testing.T) {
	s := wiring.Defaults()
	pod := view(t, fromYAML(`
metadata: {annotations: {eks.amazonaws.com/skip-containers: init}, labels: {eks.amazonaws.com/pod-identity: enabled}}
spec:
  initContainers: [{name: init}]
  containers:
  - name: shadowed
    envFrom: [{secretRef: {name: s}}]
    env:
    - {name: AGENT_URI_VAR, value: "AGENT_URL"}
    - {name: AGENT_FILE_VAR, value: /etc/jwt}
    - {name: AWS_ACCESS_KEY_ID, value: AKIAEXAMPLE}
    - {name: AWS_ROLE_ARN, value: "APP_ROLE"}
    - {name: AWS_WEB_IDENTITY_TOKEN_FILE, value: /t}
    - {name: http_proxy, value: "http://user:password@proxy"}
    volumeMounts: [{name: tokens, mountPath: /etc/jwt, subPath: agent}]
  - name: audience
    env: [{name: AGENT_URI_VAR, value: "AGENT_URL"}, {name: AGENT_FILE_VAR, value: /t/vault}]
    volumeMounts: [{name: tokens, mountPath: /t}]
  - name: covered
    env: [{name: AGENT_URI_VAR, value: "AGENT_URL"}, {name: AGENT_FILE_VAR, value: /t/agent}]
    volumeMounts: [{name: other, mountPath: /t/agent}, {name: tokens, mountPath: /t}]
  volumes:
  - {name: other, emptyDir: {}}
  - name: tokens
    projected:
      sources:
      - serviceAccountToken: {path: vault, audience: vault}
      - serviceAccountToken: {path: agent, audience: pods.eks.amazonaws.com}`))
	want := []wiring.Status{
		{Container: "init", Init: true, Skipped: true, Problem: wiring.EnvFullURI + " is not set"},
		{
			Container: "shadowed", Wired: true, URI: wiring.DefaultURI, WebIdentity: true, IRSARole: role, Proxied: true, HasEnvFrom: true,
			ShadowedBy: []string{"AWS_ACCESS_KEY_ID", wiring.EnvRoleARN, wiring.EnvWebIdentityFile},
		},
		{Container: "audience", URI: wiring.DefaultURI, Problem: `the token at "/t/vault" has the audience "vault", not "pods.eks.amazonaws.com"`},
		{Container: "covered", URI: wiring.DefaultURI, Problem: `no service account token is mounted at "/t/agent"`},
	}
	if diff := cmp.Diff(want, s.Inspect(pod)) + cmp.Diff([]string{"audience", "covered"}, s.Unable(pod)); diff != "" {
		t.Error(diff)
	}
	for _, name := range []string{"AWS_ACCESS_KEY_ID", "http_proxy"} {
		if v, _ := pod.Containers[0].Lookup(name); v.Value != "" || !v.Opaque {
			t.Errorf("the view holds %+v", v)
		}
	}
}
