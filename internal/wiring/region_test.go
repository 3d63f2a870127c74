package wiring_test

import (
	"testing"

	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/webhook/podgen"
)

func TestRegionFromEnvFromWins(t *testing.T) {
	pod, _ := admit(t, inRegion("ours"), wiring.Facts{EKS: true}, withSpec(`containers: [{name: a, env: [{name: Q, value: "$(AWS_REGION)"}], envFrom: [
{configMapRef: {name: first}}, {secretRef: {name: second}}, {prefix: AWS_, configMapRef: {name: prefixed}}, {prefix: DB_, secretRef: {name: db}}]}]`))
	type objects = map[string]map[string]string
	for _, c := range []struct {
		objects          objects
		region, fallback string
	}{
		{nil, "ours", "ours"},
		{objects{"first": {"AWS_REGION": "a"}}, "a", "a"},
		{objects{"second": {"AWS_DEFAULT_REGION": "a"}}, "a", "a"},
		{objects{"first": {"AWS_REGION": "a"}, "second": {"AWS_REGION": "b"}}, "b", "b"},
		{objects{"first": {"AWS_REGION": "a"}, "second": {"AWS_DEFAULT_REGION": "b"}}, "a", "b"},
		{objects{"first": {"AWS_DEFAULT_REGION": "a"}, "second": {"AWS_REGION": "b"}}, "b", "a"},
		{objects{"prefixed": {"REGION": "a"}}, "a", "a"},
		{objects{"db": {"AWS_REGION": "a"}}, "ours", "ours"},
	} {
		env := podgen.Environment(typed(pod).Spec.Containers[0], c.objects)
		if env["AWS_REGION"] != c.region || env["Q"] != c.region || env["AWS_DEFAULT_REGION"] != c.fallback {
			t.Errorf("%v gives %v", c.objects, env)
		}
	}
}
