package wiring_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/webhook/podgen"
)

// fixture is one file of testdata/patch.
type fixture struct {
	Settings wiring.Settings
	Facts    wiring.Facts
	// Annotations are the service account's.
	Annotations map[string]string
	Metadata    json.RawMessage
	Spec        json.RawMessage
	Rule        wiring.Rule
	Want        string
	Warnings    []string
}

func TestFixtures(t *testing.T) {
	files := must(filepath.Glob("testdata/patch/*.yaml"))
	if len(files) == 0 {
		t.Fatal("no fixtures")
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			f := fixture{Settings: wiring.Defaults(), Metadata: []byte("{}")}
			if err := yaml.UnmarshalStrict([]byte(expand(string(must(os.ReadFile(file))))), &f); err != nil {
				t.Fatal(err)
			}
			f.Facts.Account = f.Settings.ParseAccount(nil, f.Annotations)
			pod, result := admit(t, f.Settings, f.Facts, fmt.Appendf(nil, `{"metadata":%s,"spec":%s}`, f.Metadata, f.Spec))
			if diff := gocmp.Diff(f.Want, summary(typed(pod))); diff != "" || result.Rule != f.Rule {
				t.Errorf("rule %s, want %s; pod (-want +got):\n%s", result.Rule, f.Rule, diff)
			}
			if !slices.EqualFunc(result.Warnings, f.Warnings, strings.Contains) {
				t.Errorf("warnings %q, want %q", result.Warnings, f.Warnings)
			}
		})
	}
}

func plainPod() []byte { return fromYAML(`{metadata: {}, spec: {containers: [{name: app}]}}`) }

func TestMarksOnlyChangedPods(t *testing.T) {
	pod, _ := admit(t, wiring.Defaults(), wiring.Facts{Declared: true}, plainPod())
	got := typed(pod)
	if stamp := got.Annotations[wiring.WiredAnnotation]; stamp != "rule=declared,version=v1" || got.Labels[wiring.PodIdentityLabel] != "enabled" {
		t.Errorf("annotation %q, labels %v", stamp, got.Labels)
	}
	if !got.Spec.Containers[0].VolumeMounts[0].ReadOnly {
		t.Error("the token's mount is writable")
	}
	got.Annotations = nil
	if _, result := admit(t, wiring.Defaults(), wiring.Facts{Declared: true}, must(json.Marshal(got))); result.Patch != nil {
		t.Errorf("a pod that another webhook finished gets %s", result.Patch)
	}
}

func TestUnknownFieldsSurvive(t *testing.T) {
	written := fromYAML(`
future: 1
metadata: {future: [2], labels: {a/b: c}, annotations: {"x~y": z}}
spec:
  future: {deep: 3}
  initContainers: [{name: side, restartPolicy: Always, future: 4}]
  containers:
  - name: app
    future: 5
    readinessProbe: {grpc: {port: 9000, future: 6}}
    env: [{name: A, future: 7}]
    volumeMounts: [{name: v, mountPath: /v, future: 8}]
  volumes: [{name: v, future: {id: 9007199254740993}}]`)
	pod, result := admit(t, wiring.Defaults(), wiring.Facts{EKS: true}, written)
	for _, kept := range []string{
		`"future":1`, `"future":[2]`, `"deep":3`, `"future":4`, `"future":5`, `"future":6`, `"future":7`, `"future":8`,
		`9007199254740993`, `"restartPolicy":"Always"`, `"port":9000`, `"a/b":"c"`, `"x~y":"z"`, `"podcreds.io/wired"`,
	} {
		if !strings.Contains(string(pod), kept) {
			t.Errorf("%s is missing from %s", kept, pod)
		}
	}
	for _, op := range must(jsonpatch.DecodePatch(result.Patch)) {
		if path := must(op.Path()); op.Kind() != "add" || strings.HasSuffix(path, "ontainers") {
			t.Errorf("%s %s is not the addition of one item", op.Kind(), path)
		}
	}
}

func TestEverySubsetIsCompleted(t *testing.T) {
	s, f := wiring.Defaults(), wiring.Facts{EKS: true}
	full, _ := admit(t, s, f, plainPod())
	for subset := range 16 {
		pod := typed(full)
		c := &pod.Spec.Containers[0]
		c.Env = slices.DeleteFunc(c.Env, func(v corev1.EnvVar) bool {
			return subset&1 == 0 && v.Name == wiring.EnvFullURI || subset&2 == 0 && v.Name == wiring.EnvTokenFile
		})
		c.VolumeMounts, pod.Spec.Volumes = c.VolumeMounts[:subset>>2&1], pod.Spec.Volumes[:subset>>3]
		patched, _ := admit(t, s, f, must(json.Marshal(pod)))
		lines := func(pod []byte) []string { return slices.Sorted(strings.Lines(summary(typed(pod)))) }
		if diff := gocmp.Diff(lines(full), lines(patched)); diff != "" {
			t.Errorf("subset %04b:\n%s", subset, diff)
		}
	}
}

func TestTokenLifetimeIsSpread(t *testing.T) {
	s := wiring.Defaults()
	for random, want := range map[uint32]string{0: "86400", 7200: "79200", 7201: "86400", 100: "86300"} {
		patch := s.Patch(view(t, plainPod()), wiring.Facts{EKS: true}, wiring.Pass{Random: random}).Patch
		if !strings.Contains(string(patch), `"expirationSeconds":`+want) {
			t.Errorf("random %d: want %s in %s", random, want, patch)
		}
	}
}

func TestPatchSizeIsBounded(t *testing.T) {
	pod := func(containers int) *wiring.Pod {
		return view(t, []byte(`{"metadata":{},"spec":{"containers":[`+strings.Repeat(`{"name":"c"},`, containers-1)+`{"name":"c"}]}}`))
	}
	s := wiring.Defaults()
	s.Region, s.RegionalSTS = "us-west-2", true
	if result := s.Patch(pod(1000), wiring.Facts{EKS: true}, wiring.Pass{}); result.Patch == nil {
		t.Errorf("1,000 containers: %q", result.Warnings)
	}
	result := s.Patch(pod(1000), wiring.Facts{Account: wiring.Account{Role: strings.Repeat("r", 200_000)}}, wiring.Pass{})
	if result.Patch != nil || len(result.Warnings) != 1 {
		t.Errorf("%d bytes of patch, warnings %q", len(result.Patch), result.Warnings)
	}
}

func TestGeneratedPods(t *testing.T) {
	for seed := range uint64(1000) {
		s := wiring.Defaults()
		s.Region, s.RegionalSTS, s.AgentImage = "us-west-2", seed%2 == 0, "podcreds"
		s.AgentURI = []string{wiring.DefaultURI, wiring.DefaultURIIPv6, "http://169.254.170.23:81/v1/credentials"}[seed%3]
		f := []wiring.Facts{{EKS: true}, {Account: wiring.Account{Role: role}}, declared(association.Spec{RoleARN: role}), {Namespace: wiring.On}, {}}[seed%5]
		f.Site.Known = seed%7 != 0
		written := podgen.Pod(seed)
		if seed%11 < 2 {
			written.Spec.SchedulerName = "fargate-scheduler"
		}
		grown := podgen.Grown
		if seed%11 >= 1 && seed%11 <= 3 {
			// A sidecar does add to a pod's size.
			f.Account.Relay, grown = wiring.On, func(_, _ *corev1.Pod) string { return "" }
		}
		before := must(json.Marshal(written))
		patched, result := admit(t, s, f, before)
		got := typed(patched)
		if problem := cmp.Or(podgen.Lost(written, got), grown(written, got), misuse(written, got)); problem != "" {
			t.Fatalf("seed %d: %s", seed, problem)
		}
		if result.Rule.Wires() && result.Route != wiring.Unreachable {
			// Repair evicts for what Unwired names, so admission must cure all of it.
			unable := s.Unable(view(t, patched))
			if slices.ContainsFunc(s.Unwired(view(t, before)), func(name string) bool { return slices.Contains(unable, name) }) || s.Unwired(view(t, patched)) != nil {
				t.Fatalf("seed %d: %v stay unwired:\n%s", seed, unable, summary(got))
			}
		}

		// Restored in a cluster where everything differs, it keeps what its user wrote.
		s.Region, s.AgentImage = "eu-west-1", "podcreds:2"
		f = []wiring.Facts{{EKS: true}, irsa(role+"2", ""), {}, declared(association.Spec{RoleARN: role, Policy: "{}"})}[seed/5%4]
		restored, _ := admit(t, s, f, patched)
		if problem := cmp.Or(podgen.Lost(written, typed(restored)), misuse(written, typed(restored))); problem != "" {
			t.Fatalf("seed %d, restored: %s", seed, problem)
		}
	}
}

// misuse finds a clash of names, a mount that cannot be made, or a new mount of anything but a token.
func misuse(written, admitted *corev1.Pod) string {
	volumes := map[string]corev1.Volume{}
	for _, v := range admitted.Spec.Volumes {
		if _, taken := volumes[v.Name]; taken {
			return "two volumes are named " + v.Name
		}
		volumes[v.Name] = v
	}
	own := map[string]int{}
	for _, c := range slices.Concat(written.Spec.InitContainers, written.Spec.Containers) {
		own[c.Name] = len(c.VolumeMounts)
	}
	for _, c := range slices.Concat(admitted.Spec.InitContainers, admitted.Spec.Containers) {
		paths := map[string]bool{}
		for i, m := range c.VolumeMounts {
			if paths[m.MountPath] || i >= own[c.Name] && volumes[m.Name].Projected == nil {
				return fmt.Sprintf("%s mounts %s at %s", c.Name, m.Name, m.MountPath)
			}
			paths[m.MountPath] = true
			for _, other := range c.VolumeMounts[:i] {
				above, below := podgen.Resolve(other.MountPath)+"/", podgen.Resolve(m.MountPath)+"/"
				if i >= own[c.Name] && (strings.HasPrefix(above, below) || strings.HasPrefix(below, above) && volumes[other.Name].EmptyDir == nil) {
					return fmt.Sprintf("%s would not start with mounts at %s and %s", c.Name, other.MountPath, m.MountPath)
				}
			}
		}
	}
	return ""
}
