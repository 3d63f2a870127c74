package wiring_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/webhook/podgen"
)

func inRegion(region string) wiring.Settings {
	s := withImage("ecr." + region + ".example/podcreds:v1")
	s.Region = region
	return s
}

func irsa(role, audience string) wiring.Facts {
	return wiring.Facts{Account: wiring.Account{Role: role, Audience: audience}}
}

func TestRestoredPodsGetTodaysWiring(t *testing.T) {
	written := withSpec(`containers: [{name: a, env: [{name: Q, value: "$(AWS_REGION)"}]}, {name: b, envFrom: [{secretRef: {name: s}}]}]`)
	histories := map[string]func(*corev1.Pod){
		"restored": func(*corev1.Pod) {},
		"copied":   func(pod *corev1.Pod) { pod.Labels, pod.Annotations = nil, nil },
		"stamped only": func(pod *corev1.Pod) {
			for _, c := range append(pod.Spec.InitContainers, pod.Spec.Containers...) {
				c.VolumeMounts[0].RecursiveReadOnly = nil
			}
		},
	}
	for name, c := range map[string]struct{ then, now wiring.Facts }{
		"another role":  {irsa(role+"-old", "old"), irsa(role, "")},
		"the same role": {irsa(role, ""), irsa(role, "")},
		"to the agent":  {irsa(role, ""), wiring.Facts{Declared: true}},
		"to IRSA":       {gated(wiring.Site{}), irsa(role, "")},
		"gated":         {gated(wiring.Site{}), gated(wiring.Site{})},
		"role removed":  {irsa(role, ""), wiring.Facts{}},
	} {
		for history, change := range histories {
			old, _ := admit(t, inRegion("us-east-1"), c.then, written)
			pod := typed(old)
			change(pod)
			got, _ := admit(t, inRegion("eu-west-1"), c.now, must(json.Marshal(pod)))
			want, _ := admit(t, inRegion("eu-west-1"), c.now, written)
			if diff := cmp.Diff(behaviour(want), behaviour(got)); diff != "" {
				t.Errorf("%s, %s (-new +restored):\n%s", name, history, diff)
			}
		}
	}
}

// behaviour gives each container's image and variables, with a token's audience in place of its path.
func behaviour(text []byte) map[string]map[string]string {
	pod, all := typed(text), map[string]map[string]string{}
	for _, c := range append(pod.Spec.InitContainers, pod.Spec.Containers...) {
		env := podgen.Environment(c, nil)
		for name, value := range env {
			for _, m := range c.VolumeMounts {
				for _, v := range pod.Spec.Volumes {
					if v.Name == m.Name && strings.HasPrefix(value, m.MountPath+"/") {
						env[name] = v.Projected.Sources[0].ServiceAccountToken.Audience
					}
				}
			}
		}
		env["image"], all[c.Name] = c.Image, env
	}
	return all
}

func TestNoAnswerTakesNoRoleAway(t *testing.T) {
	s := inRegion("us-east-1")
	pod, _ := admit(t, s, irsa(role, ""), plainPod())
	if patch := s.Patch(view(t, pod), wiring.Facts{}, wiring.Pass{Unsure: true}).Patch; patch != nil {
		t.Errorf("got %s", patch)
	}
}

// Its association may not have been restored yet, and the agent will find it.
func TestRestoredPodKeepsTheAgent(t *testing.T) {
	old, _ := admit(t, inRegion("us-east-1"), gated(wiring.Site{}), plainPod())
	got, _ := admit(t, inRegion("eu-west-1"), wiring.Facts{}, old)
	want, _ := admit(t, inRegion("eu-west-1"), gated(wiring.Site{}), plainPod())
	if diff := cmp.Diff(behaviour(want), behaviour(got)); diff != "" || view(t, got).Stamp().Rule != wiring.RuleEKS {
		t.Errorf("stamp %v\n%s", view(t, got).Stamp(), diff)
	}
}

func TestOwnGateKeepsItsImage(t *testing.T) {
	pod, _ := admit(t, withImage("podcreds:v2"), gated(wiring.Site{}), withSpec(`initContainers: [{name: podcreds-wait, image: own}], containers: [{name: a}]`))
	if image := initContainer(pod, wiring.GateContainer).Image; image != "own" {
		t.Errorf("the image is %s", image)
	}
}
