package wiring_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/wiring"
)

func gateOf(t *testing.T, wait, spec string) *corev1.Container {
	t.Helper()
	s := wiring.Defaults()
	s.AgentImage = "podcreds:v1"
	pod, _ := admit(t, s, wiring.Facts{EKS: true, Account: wiring.Account{Wait: "9s"}},
		fromYAML(fmt.Sprintf(`{metadata: {annotations: {podcreds.io/wait: %q}}, spec: {%s}}`, wait, spec)))
	if init := typed(pod).Spec.InitContainers; len(init) > 0 {
		return &init[0]
	}
	return nil
}

func TestGateTimeout(t *testing.T) {
	for text, want := range map[string]string{
		"60s": "1m0s", " 2M\n": "2m0s", "45": "45s", "30 s": "30s", "": "9s", "0": "", "False": "", "-5s": "", "1s; reboot": "",
	} {
		var got string
		if gate := gateOf(t, text, "containers: [{name: app}]"); gate != nil {
			got = strings.TrimPrefix(strings.Join(gate.Command, " "), "/podcreds-agent wait --timeout ")
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestGateResources(t *testing.T) {
	for spec, want := range map[string]string{
		`containers: [{name: a}]`: "0 0",
		`containers: [{name: a, resources: {requests: {memory: 8Mi}}}]`:                                                        "10m 32Mi",
		`containers: [{name: a, resources: {requests: {cpu: 900m, memory: 1Gi}}}, {name: b, resources: {limits: {cpu: "1"}}}]`: "1 1Gi",
		`resources: {limits: {cpu: 5m}}, containers: [{name: a, resources: {requests: {cpu: 1m}}}]`:                            "0 0",
	} {
		resources := gateOf(t, "60s", spec).Resources
		for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
			if got := fmt.Sprint(list.Cpu(), list.Memory()); got != want {
				t.Errorf("%s gives %s, want %s", spec, got, want)
			}
		}
	}
}

func TestGateUser(t *testing.T) {
	for context, want := range map[string]int64{"{}": 65532, "{runAsUser: 0}": 65532, "{runAsUser: 65534}": 65534} {
		if got := *gateOf(t, "60s", "containers: [{name: a}], securityContext: "+context).SecurityContext.RunAsUser; got != want {
			t.Errorf("%s gives uid %d, want %d", context, got, want)
		}
	}
}
