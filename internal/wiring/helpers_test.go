package wiring_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/internal/wiring"
)

const (
	agentDir = "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"
	irsaDir  = "/var/run/secrets/eks.amazonaws.com/serviceaccount"
	role     = "arn:aws:iam::111122223333:role/app"
)

// short lets fixtures write the long names briefly.
func short() []string {
	return []string{
		"AGENT_DIR", agentDir, "IRSA_DIR", irsaDir, "APP_ROLE", role, "AGENT_URL", wiring.DefaultURI,
		"AGENT_URI_VAR", wiring.EnvFullURI, "AGENT_FILE_VAR", wiring.EnvTokenFile,
	}
}

func expand(text string) string { return strings.NewReplacer(short()...).Replace(text) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fromYAML(text string) []byte { return must(yaml.YAMLToJSON([]byte(expand(text)))) }

func view(t testing.TB, pod []byte) *wiring.Pod {
	t.Helper()
	p := &wiring.Pod{}
	if err := json.Unmarshal(pod, p); err != nil {
		t.Fatal(err)
	}
	return p
}

// admit patches a pod, and checks that a second pass has nothing to add.
func admit(t testing.TB, s wiring.Settings, f wiring.Facts, pod []byte) ([]byte, wiring.Result) {
	t.Helper()
	result := s.Patch(view(t, pod), f, wiring.Pass{Version: "v1"})
	patched := apply(t, result.Patch, pod)
	if again := s.Patch(view(t, patched), f, wiring.Pass{Version: "v2", Random: 7}); again.Patch != nil {
		t.Fatalf("a second pass gives %s on %s", again.Patch, patched)
	}
	return patched, result
}

func apply(t testing.TB, text, pod []byte) []byte {
	t.Helper()
	if text == nil {
		return pod
	}
	patch, err := jsonpatch.DecodePatch(text)
	if err == nil {
		pod, err = patch.Apply(pod)
	}
	if err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return pod
}

func typed(pod []byte) *corev1.Pod {
	p := &corev1.Pod{}
	return must(p, json.Unmarshal(pod, p))
}

// summary shows every part of a pod that wiring may touch, one to a line.
func summary(pod *corev1.Pod) string {
	var text strings.Builder
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		fmt.Fprintf(&text, "container %s\n", c.Name)
		for _, v := range c.Env {
			if v.ValueFrom != nil {
				v.Value = "<valueFrom>"
			}
			fmt.Fprintf(&text, "  %s=%s\n", v.Name, v.Value)
		}
		for _, m := range c.VolumeMounts {
			fmt.Fprintf(&text, "  mount %s at %s\n", m.Name, m.MountPath)
		}
	}
	for _, v := range pod.Spec.Volumes {
		fmt.Fprintf(&text, "volume %s", v.Name)
		if v.Projected != nil {
			token := v.Projected.Sources[0].ServiceAccountToken
			fmt.Fprintf(&text, ": %s for %s", token.Path, token.Audience)
			if token.ExpirationSeconds != nil {
				fmt.Fprintf(&text, ", %d s", *token.ExpirationSeconds)
			}
		}
		text.WriteString("\n")
	}
	return text.String()
}
