package deploy

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/test/tools"
)

func promtool(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), tools.Path(t, "promtool"), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("promtool %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

func TestAlerts(t *testing.T) {
	t.Parallel()
	const cases = "test/deploy/testdata/alerts.yaml"
	promtool(t, "test", "rules", Path(t, cases))
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllSubmatch(Read(t, "deploy/chart/files/alerts.yaml"), -1) {
		for _, file := range []string{cases, "docs/monitoring.md"} {
			if !strings.Contains(string(Read(t, file)), string(match[1])) {
				t.Errorf("%s lacks %s", file, match[1])
			}
		}
	}
}

func TestQueriesParse(t *testing.T) {
	t.Parallel()
	rules := []byte("groups:\n- name: all\n  rules:\n")
	queries := Queries(t)
	for i, query := range queries {
		rules = fmt.Appendf(rules, "  - {record: query%d, expr: %q}\n", i, query)
	}
	out := promtool(t, "check", "rules", writeFile(t, t.TempDir(), "rules.yaml", rules))
	if len(queries) < 20 || !strings.Contains(out, fmt.Sprintf("%d rules found", len(queries))) {
		t.Errorf("%d queries: %s", len(queries), out)
	}
}

// TestAgentTargets gives the PodMonitor's rules to Prometheus, with the labels that pod discovery gives a container with no ports.
func TestAgentTargets(t *testing.T) {
	t.Parallel()
	var monitor struct {
		Spec struct {
			PodMetricsEndpoints []struct{ Relabelings json.RawMessage }
		}
	}
	if err := yaml.Unmarshal(render(t, everything...).objects(t)["PodMonitor/podcreds-agent"], &monitor); err != nil {
		t.Fatal(err)
	}
	rules := strings.NewReplacer("sourceLabels", "source_labels", "targetLabel", "target_label").Replace(string(monitor.Spec.PodMetricsEndpoints[0].Relabelings))
	config := []byte("scrape_configs:\n- job_name: pods\n  relabel_configs: " + rules + "\n  static_configs:\n")
	for ip, container := range map[string]string{"192.0.2.1": "agent", "2001:db8::1": "agent", "192.0.2.2": "sidecar"} {
		config = fmt.Appendf(config, "  - {targets: [unset], labels: {__meta_kubernetes_pod_ip: %q, __meta_kubernetes_pod_container_name: %s, __meta_kubernetes_pod_node_name: one}}\n", ip, container)
	}
	// This only lists the targets. It scrapes nothing.
	out := promtool(t, "check", "service-discovery", "--timeout=1s", writeFile(t, t.TempDir(), "prometheus.yaml", config), "pods")
	var targets []struct{ Labels map[string]string }
	if err := json.Unmarshal([]byte(out), &targets); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	got := map[string]string{}
	for _, target := range targets {
		if len(target.Labels) > 0 {
			got[target.Labels["__address__"]] = target.Labels["job"] + " " + target.Labels["node"]
		}
	}
	if want := "map[192.0.2.1:2715:podcreds-agent one [2001:db8::1]:2715:podcreds-agent one]"; fmt.Sprint(got) != want {
		t.Errorf("targets: %v, want %s", got, want)
	}
}
