package deploy

import (
	"bytes"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/test/tools"
)

// everything turns on each optional part of the chart.
var everything = []string{
	"agent.hybrid.enabled=true", "agent.hybrid.seLinuxType=spc_t", "webhook.failurePolicy=Fail", "webhook.configMap.enabled=true",
	"webhook.expectedNamespaces={ack}", "proxy.url=http://proxy.example:3128", "apiServer=https://api.example", "image.pullSecrets={pull}",
	"monitoring.podMonitor.enabled=true", "monitoring.alerts.enabled=true", "monitoring.dashboard.enabled=true",
}

// template renders the chart for an EKS cluster. Each argument is a value, as key=value, or a flag.
func template(t *testing.T, arguments ...string) ([]byte, error) {
	t.Helper()
	args := []string{"template", "podcreds", Path(t, "deploy/chart"), "--namespace=kube-system", "--set=clusterName=prod,region=eu-west-1"}
	for _, argument := range arguments {
		if !strings.HasPrefix(argument, "--") {
			argument = "--set=" + argument
		}
		args = append(args, argument)
	}
	return helm(t, args...)
}

func helm(t *testing.T, args ...string) ([]byte, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tools.Path(t, "helm"), args...)
	cmd.Env = []string{"HOME=" + t.TempDir()}
	return cmd.CombinedOutput()
}

// manifest is the chart's output.
type manifest []byte

func render(t *testing.T, arguments ...string) manifest {
	t.Helper()
	out, err := template(t, arguments...)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return out
}

// renderFile renders the chart with one values file and nothing else.
func renderFile(t *testing.T, values string) manifest {
	t.Helper()
	out, err := helm(t, "template", "podcreds", Path(t, "deploy/chart"), "--namespace=kube-system", valuesFile(t, values))
	if err != nil {
		t.Fatalf("%v\n%s\n%s", err, out, values)
	}
	return out
}

// objects returns each document under "Kind/name".
func (m manifest) objects(t *testing.T) map[string][]byte {
	t.Helper()
	objects := map[string][]byte{}
	for _, document := range regexp.MustCompile(`(?m)^---$`).Split(string(m), -1) {
		var object struct {
			Kind     string
			Metadata struct{ Name string }
		}
		if err := yaml.Unmarshal([]byte(document), &object); err != nil {
			t.Fatal(err)
		}
		if object.Kind != "" {
			objects[object.Kind+"/"+object.Metadata.Name] = []byte(document)
		}
	}
	return objects
}

// without returns the manifest less the objects that hold any of the texts.
func (m manifest) without(t *testing.T, texts ...string) manifest {
	t.Helper()
	var kept []byte
	unwanted := regexp.MustCompile(strings.Join(texts, "|"))
	for document := range bytes.SplitSeq(m, []byte("\n---\n")) {
		if !unwanted.Match(document) {
			kept = append(append(kept, document...), "\n---\n"...)
		}
	}
	return kept
}

// object decodes one object, and fails on a field that T lacks.
func object[T any](t *testing.T, m manifest, key string) *T {
	t.Helper()
	document, ok := m.objects(t)[key]
	if !ok {
		t.Fatalf("the chart has no %s", key)
	}
	decoded := new(T)
	if err := yaml.UnmarshalStrict(document, decoded); err != nil {
		t.Fatalf("%s: %v", key, err)
	}
	return decoded
}
