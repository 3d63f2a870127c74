package wiring_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/webhook/podgen"
)

func declared(spec association.Spec) wiring.Facts {
	return wiring.Facts{Declared: true, Declaration: spec}
}

func relayed(f wiring.Facts) wiring.Facts {
	f.Account.Relay = wiring.On
	return f
}

const fargate, onWindows = `schedulerName: fargate-scheduler, `, `os: {name: windows}, `

func TestRoutes(t *testing.T) {
	plain, eks := declared(association.Spec{RoleARN: role}), wiring.Facts{EKS: true}
	chained, narrowed := declared(association.Spec{RoleARN: role, TargetRoleARN: role}), declared(association.Spec{RoleARN: role, Policy: "{}"})
	both := plain
	both.EKS = true
	for name, c := range map[string]struct {
		spec    string
		facts   wiring.Facts
		want    wiring.Route
		warning string
	}{
		"EC2":                     {``, chained, wiring.Agent, ""},
		"relay":                   {``, relayed(eks), wiring.Relay, ""},
		"relay on the host":       {`hostNetwork: true, `, relayed(eks), wiring.Agent, "on the host network"},
		"relay with IRSA":         {``, relayed(irsa(role, "")), wiring.WebIdentity, "uses IRSA"},
		"Fargate":                 {fargate, plain, wiring.WebIdentity, ""},
		"Fargate, relay":          {fargate, relayed(plain), wiring.RelayToSTS, ""},
		"Fargate, target role":    {fargate, chained, wiring.RelayToSTS, ""},
		"Fargate, policy":         {fargate, narrowed, wiring.RelayToSTS, ""},
		"Fargate, EKS":            {fargate, eks, wiring.Unreachable, "Create the Association (podcreds.io/v1alpha1) /default"},
		"Fargate, both kinds":     {fargate, both, wiring.WebIdentity, ""},
		"Fargate, spec not known": {fargate, wiring.Facts{Declared: true}, wiring.Unreachable, "no agent runs"},
		"Windows":                 {onWindows, plain, wiring.WebIdentity, ""},
		"Windows, relay":          {onWindows, relayed(plain), wiring.WebIdentity, "runs only on Linux"},
		"Windows, target role":    {onWindows, chained, wiring.Unreachable, "a target role or a policy"},
		"Windows, policy":         {onWindows, narrowed, wiring.Unreachable, "a target role or a policy"},
	} {
		s := withImage("podcreds")
		pod, result := admit(t, s, c.facts, withSpec(c.spec+`containers: [{name: a}]`))
		statuses := s.Inspect(view(t, pod))
		app, viaRelay := statuses[len(statuses)-1], c.want == wiring.Relay || c.want == wiring.RelayToSTS
		if result.Route != c.want || app.WebIdentity != (c.want == wiring.WebIdentity) || app.Relayed != viaRelay || app.Wired == app.WebIdentity {
			t.Errorf("%s: route %s with %+v", name, result.Route, app)
		}
		if warnings := strings.Join(result.Warnings, "\n"); !strings.Contains(warnings, c.warning) || c.warning == "" && warnings != "" {
			t.Errorf("%s: warnings %q", name, warnings)
		}
	}
}

func TestWebIdentityHasTheAgentsAudienceAndSession(t *testing.T) {
	for session, want := range map[string]string{"": "shop.web", "kafka": "kafka"} {
		pod, _ := admit(t, wiring.Defaults(), declared(association.Spec{RoleARN: role, SessionName: session}),
			fromYAML(`{metadata: {namespace: shop, generateName: web-}, spec: {`+fargate+`containers: [{name: a}]}}`))
		env := map[string]string{"AWS_ROLE_ARN": role, "AWS_ROLE_SESSION_NAME": want, "AWS_WEB_IDENTITY_TOKEN_FILE": "pods.eks.amazonaws.com", "image": ""}
		if diff := cmp.Diff(env, behaviour(pod)["a"]); diff != "" {
			t.Error(diff)
		}
	}
}

func TestRelayToSTSGetsTheSpecAndTheWayThere(t *testing.T) {
	spec := association.Spec{RoleARN: role, Policy: `{"Resource":"$(HOME)/${aws:username}"}`}
	pod, _ := admit(t, withImage("podcreds"), declared(spec), withSpec(fargate+`containers: [{name: a, env: [{name: HTTPS_PROXY, value: "http://p"}, {name: OTHER, value: x}]}]`))
	env := podgen.Environment(*initContainer(pod, wiring.RelayContainer), nil)
	var got association.Spec
	if err := json.Unmarshal([]byte(env["PODCREDS_ASSOCIATION"]), &got); err != nil || got != spec || env["HTTPS_PROXY"] != "http://p" || env["OTHER"] != "" {
		t.Errorf("%v with %v", err, env)
	}
}

func TestRelayBesideAMeshTheGateAndTheManagedWebhook(t *testing.T) {
	const managed = `env: [{name: AGENT_URI_VAR, value: "AGENT_URL"}, {name: AGENT_FILE_VAR, value: AGENT_DIR/eks-pod-identity-token}]`
	pod, _ := admit(t, withImage("podcreds"), relayed(gated(wiring.Site{})), fromYAML(`{metadata: {labels: {eks.amazonaws.com/pod-identity: enabled}}, spec: {
initContainers: [{name: istio-proxy, restartPolicy: Always}, {name: migrate, `+managed+`}], containers: [{name: a, `+managed+`}]}}`))
	if order := initOrder(pod); order != "istio-proxy podcreds-relay podcreds-wait migrate" {
		t.Errorf("the order is %s", order)
	}
	for name, env := range behaviour(pod) {
		// Newer SDKs would send the relay the file, and not the header.
		direct := name == "istio-proxy" || name == wiring.RelayContainer
		if _, hasFile := env[wiring.EnvTokenFile]; hasFile != direct || (env[wiring.EnvFullURI] == wiring.RelayURI) == direct {
			t.Errorf("%s has %v", name, env)
		}
	}
}

func TestRestoredPodsChangeRoute(t *testing.T) {
	chained := func(target string) wiring.Facts {
		return declared(association.Spec{RoleARN: role, TargetRoleARN: role + target})
	}
	off := wiring.Facts{EKS: true, Account: wiring.Account{Relay: wiring.Off}}
	for name, c := range map[string]struct {
		spec      string
		then, now wiring.Facts
	}{
		"relay kept":          {``, relayed(gated(wiring.Site{})), relayed(gated(wiring.Site{}))},
		"relay added":         {``, gated(wiring.Site{}), relayed(gated(wiring.Site{}))},
		"relay turned off":    {``, relayed(wiring.Facts{EKS: true}), off},
		"another target role": {fargate, chained("-old"), chained("-new")},
		"target role added":   {fargate, declared(association.Spec{RoleARN: role}), chained("-new")},
		"association deleted": {fargate, chained("-old"), wiring.Facts{}},
	} {
		written := withSpec(c.spec + `containers: [{name: a}]`)
		old, _ := admit(t, inRegion("us-east-1"), c.then, written)
		got, _ := admit(t, inRegion("eu-west-1"), c.now, old)
		want, _ := admit(t, inRegion("eu-west-1"), c.now, written)
		if diff := cmp.Diff(behaviour(want), behaviour(got)) + cmp.Diff(initOrder(want), initOrder(got)); diff != "" {
			t.Errorf("%s (-new +restored):\n%s", name, diff)
		}
	}
}

func TestDebuggersGetWhatTheirTargetHas(t *testing.T) {
	s := inRegion("us-east-1")
	written := fromYAML(`{metadata: {annotations: {eks.amazonaws.com/skip-containers: "skipped,left-out"}}, spec: {
containers: [{name: skipped}, {name: a, envFrom: [{configMapRef: {name: c}}]}, {name: b, env: [{name: AWS_REGION, value: own}]}]}}`)
	for name, f := range map[string]wiring.Facts{"agent": {Namespace: wiring.On}, "IRSA": irsa(role, ""), "relay": relayed(wiring.Facts{EKS: true}), "none": {}} {
		admitted, _ := admit(t, s, f, written)
		pod := typed(admitted)
		// Each has a target, and a container that it should resemble.
		debuggers := map[string][2]string{"earlier": {"a", "skipped"}, "left-out": {"a", "skipped"}, "any": {"", "a"}, "on-b": {"b", "b"}, "on-skipped": {"skipped", "skipped"}}
		for debugger, c := range debuggers {
			pod.Spec.EphemeralContainers = append(pod.Spec.EphemeralContainers,
				corev1.EphemeralContainer{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: debugger}, TargetContainerName: c[0]})
		}
		debugged, earlier := must(json.Marshal(pod)), map[string]bool{"earlier": true}
		debugged = apply(t, s.PatchDebuggers(view(t, debugged), earlier), debugged)
		if again := s.PatchDebuggers(view(t, debugged), earlier); again != nil {
			t.Errorf("%s: a second pass gives %s", name, again)
		}
		for _, got := range typed(debugged).Spec.EphemeralContainers {
			want := pod.Spec.Containers[slices.IndexFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == debuggers[got.Name][1] })]
			for i := range want.VolumeMounts {
				want.VolumeMounts[i].RecursiveReadOnly = nil
			}
			if name == "none" {
				want.Env = nil
			}
			if diff := cmp.Diff(want.Env, got.Env) + cmp.Diff(want.VolumeMounts, got.VolumeMounts); diff != "" {
				t.Errorf("%s, %s:\n%s", name, got.Name, diff)
			}
		}
	}
}
