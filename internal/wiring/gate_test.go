package wiring_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/wiring"
)

func withImage(image string) wiring.Settings {
	s := wiring.Defaults()
	s.AgentImage = image
	return s
}

func gated(site wiring.Site) wiring.Facts {
	return wiring.Facts{EKS: true, Account: wiring.Account{Wait: "9s"}, Site: site}
}

func withSpec(spec string) []byte { return fromYAML(`{metadata: {}, spec: {` + spec + `}}`) }

func initContainer(pod []byte, name string) *corev1.Container {
	inits := typed(pod).Spec.InitContainers
	if i := slices.IndexFunc(inits, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
		return &inits[i]
	}
	return nil
}

func initOrder(pod []byte) string {
	var names []string
	for _, c := range typed(pod).Spec.InitContainers {
		names = append(names, c.Name)
	}
	return strings.Join(names, " ")
}

func gateOf(t *testing.T, site wiring.Site, spec string) *corev1.Container {
	t.Helper()
	pod, _ := admit(t, withImage("podcreds:v1"), gated(site), withSpec(spec))
	return initContainer(pod, wiring.GateContainer)
}

func TestGateTimeout(t *testing.T) {
	for text, want := range map[string]string{
		"60s": "1m0s", " 2M\n": "2m0s", "45": "45s", "1": "1s", "30 s": "30s", `"5s"`: "5s", "True": "1m0s", "": "9s",
		"0": "", "False": "", "-5s": "", "1s; reboot": "",
	} {
		for _, kind := range []string{"annotations", "labels"} {
			pod, _ := admit(t, withImage("podcreds:v1"), gated(wiring.Site{}),
				fromYAML(fmt.Sprintf(`{metadata: {%s: {podcreds.io/wait: %q}}, spec: {containers: [{name: app}]}}`, kind, text)))
			var got string
			if gate := initContainer(pod, wiring.GateContainer); gate != nil {
				got = strings.TrimPrefix(strings.Join(gate.Command, " "), "/podcreds-agent wait --timeout ")
			}
			if got != want {
				t.Errorf("%q in %s gives %q, want %q", text, kind, got, want)
			}
		}
	}
}

func TestGateResources(t *testing.T) {
	free, unknown := wiring.Site{Known: true}, wiring.Site{}
	ranged := free
	ranged.Minimum.Raise(map[string]string{"cpu": "100m", "memory": "16Mi"})
	const large = `{requests: {cpu: "2", memory: 4Gi}, limits: {cpu: "2", memory: 4Gi}}`
	for _, c := range []struct {
		site            wiring.Site
		resources, want string
	}{
		{free, `{}`, `{}`},
		{free, large, `{"limits":{"cpu":"50m","memory":"32Mi"},"requests":{"cpu":"50m","memory":"32Mi"}}`},
		{ranged, large, `{"limits":{"cpu":"100m","memory":"32Mi"},"requests":{"cpu":"100m","memory":"32Mi"}}`},
		{unknown, large, `{"limits":{"cpu":"2","memory":"4Gi"},"requests":{"cpu":"2","memory":"4Gi"}}`},
		{free, `{requests: {cpu: 5m, memory: 8Mi}}`, `{"requests":{"cpu":"5m","memory":"8Mi"}}`},
		{free, `{requests: {cpu: "0"}, limits: {cpu: "0"}}`, `{"limits":{"cpu":"0"},"requests":{"cpu":"0"}}`},
		{free, `{requests: {memory: 8Mi}, limits: {memory: 20Mi}}`, `{"limits":{"memory":"20Mi"},"requests":{"memory":"8Mi"}}`},
		{free, `{limits: {ephemeral-storage: 1Gi}}`, `{"limits":{"ephemeral-storage":"8Mi"},"requests":{"ephemeral-storage":"8Mi"}}`},
	} {
		if got := must(json.Marshal(gateOf(t, c.site, `containers: [{name: a, resources: `+c.resources+`}]`).Resources)); string(got) != c.want {
			t.Errorf("%s at %+v gives %s, want %s", c.resources, c.site, got, c.want)
		}
	}
}

func TestGateUser(t *testing.T) {
	const proxy, app = `{name: istio-proxy, securityContext: {runAsUser: 1337}}`, `{name: a, securityContext: {runAsUser: 1000500000, runAsGroup: 7}}`
	for spec, want := range map[string]string{
		`containers: [{name: a}]`:                                                       "65532",
		`containers: [{name: a}], securityContext: {runAsUser: 0}`:                      "65532",
		`containers: [{name: a}], securityContext: {runAsUser: 65534}`:                  "65534",
		`containers: [` + app + `], securityContext: {runAsUser: 5}`:                    "1000500000:7",
		`containers: [` + proxy + `,` + app + `], initContainers: [{name: istio-init}]`: "1000500000:7",
		// With Istio's CNI plugin, no other uid has a network before the proxy runs.
		`containers: [` + app + `,` + proxy + `], initContainers: [{name: istio-validation}]`: "1337",
	} {
		context := gateOf(t, wiring.Site{}, spec).SecurityContext
		got := fmt.Sprint(*context.RunAsUser)
		if context.RunAsGroup != nil {
			got += fmt.Sprint(":", *context.RunAsGroup)
		}
		if got != want {
			t.Errorf("%s runs it as %s, want %s", spec, got, want)
		}
	}
}

func TestGatePlace(t *testing.T) {
	for inits, want := range map[string]string{
		`{name: istio-proxy, restartPolicy: Always}, {name: migrate}`:                       "istio-proxy podcreds-wait migrate",
		`{name: linkerd-init}, {name: linkerd-proxy, restartPolicy: Always}, {name: other}`: "linkerd-init linkerd-proxy podcreds-wait other",
		`{name: migrate}, {name: istio-init}`:                                               "podcreds-wait migrate istio-init",
		`{name: fluent-bit, restartPolicy: Always}`:                                         "podcreds-wait fluent-bit",
		`{name: restore-wait}, {name: migrate}`:                                             "restore-wait podcreds-wait migrate",
	} {
		pod, _ := admit(t, withImage("podcreds"), gated(wiring.Site{}), withSpec(`containers: [{name: a}], initContainers: [`+inits+`]`))
		if got := initOrder(pod); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestGateAfterLaterWebhooks(t *testing.T) {
	s, f := withImage("registry.example/podcreds:v1"), gated(wiring.Site{})
	first, _ := admit(t, s, f, withSpec(`containers: [{name: a}], initContainers: [{name: migrate}]`))
	pod := typed(first)
	pod.Spec.InitContainers[0].Image = "mirror.example/cache/podcreds:v1"
	pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, 1, corev1.Container{Name: "istio-proxy", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)})
	second, _ := admit(t, s, f, must(json.Marshal(pod)))
	if order, image := initOrder(second), initContainer(second, wiring.GateContainer).Image; order != "istio-proxy podcreds-wait migrate" || !strings.HasPrefix(image, "mirror") {
		t.Errorf("the order is %s, and the image %s", order, image)
	}
}

func TestNoGateWhereItCannotRun(t *testing.T) {
	affinity := func(terms ...string) string {
		return `affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [` +
			strings.Join(terms, `]}, {matchExpressions: [`) + `]}]}}}, containers: [{name: a}]`
	}
	const windows, linux = `{key: kubernetes.io/os, operator: In, values: [windows]}`, `{key: kubernetes.io/os, operator: In, values: [linux]}`
	for spec, runs := range map[string]bool{
		affinity(windows):        false,
		affinity(linux):          true,
		affinity(linux, windows): false,
		affinity(`{key: kubernetes.io/os, operator: NotIn, values: [linux]}`):                   false,
		affinity(`{key: kubernetes.io/os, operator: NotIn, values: [windows]}`):                 true,
		affinity(`{key: kubernetes.io/arch, operator: In, values: [s390x]}`):                    false,
		affinity(`{key: kubernetes.io/arch, operator: NotIn, values: [amd64]}`):                 true,
		affinity(`{key: eks.amazonaws.com/compute-type, operator: In, values: [fargate]}`):      false,
		affinity(`{key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}`):   true,
		`nodeSelector: {node.kubernetes.io/windows-build: 10.0.20348}, containers: [{name: a}]`: false,
		`securityContext: {windowsOptions: {hostProcess: true}}, containers: [{name: a}]`:       false,
		`os: {name: windows}, containers: [{name: a}]`:                                          false,
		`containers: [{name: a, resources: {limits: {memory: 4Mi}}}]`:                           false,
		`containers: [{name: a, resources: {limits: {memory: 4Mi}}}, {name: b}]`:                true,
	} {
		pod, result := admit(t, withImage("podcreds"), gated(wiring.Site{}), withSpec(spec))
		if has := initOrder(pod) != ""; has != runs || (result.Warnings == nil) != runs {
			t.Errorf("%s: gate %v, warnings %q", spec, has, result.Warnings)
		}
	}
	if gateOf(t, wiring.Site{Windows: true}, `nodeName: w, containers: [{name: a}]`) != nil {
		t.Error("a pod that is bound to a Windows node has the gate")
	}
}
