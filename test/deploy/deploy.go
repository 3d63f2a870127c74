// Package deploy tests what is under deploy/ with the real Helm, Terraform and
// promtool. It also holds the helpers that the end-to-end tests share with it.
package deploy

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/test/tools"
)

// Path returns the absolute path of a file of the checkout.
func Path(t testing.TB, name string) string {
	t.Helper()
	root, err := tools.Root()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(root, name)
}

// Read returns a file of the checkout.
func Read(t testing.TB, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(Path(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// Copy returns a temporary copy of deploy/, so that Terraform leaves nothing in the checkout.
func Copy(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(Path(t, "deploy"))); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Terraform initializes dir with the pinned providers, and returns a function that runs a command there.
func Terraform(t testing.TB, dir string) func(args ...string) string {
	t.Helper()
	prefix, err := tools.Install(t.Context(), "terraform")
	if err != nil {
		t.Fatal(err)
	}
	home := t.TempDir()
	run := func(args ...string) string {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), filepath.Join(prefix, "bin", "terraform"), args...)
		cmd.Dir = dir
		cmd.Env = []string{
			"PATH=" + os.Getenv("PATH"), "HOME=" + home,
			"TF_CLI_ARGS=-no-color", "TF_INPUT=0", "CHECKPOINT_DISABLE=1", "AWS_EC2_METADATA_DISABLED=true",
		}
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("terraform %s: %v\n%s", strings.Join(args, " "), err, out)
		}
		return string(out)
	}
	run("init", "-plugin-dir", filepath.Join(prefix, "plugins"))
	return run
}

// Queries returns every PromQL expression of the dashboard and the alerts.
func Queries(t testing.TB) []string {
	t.Helper()
	type query struct{ Expr string }
	var files struct {
		Panels []struct{ Targets []query }
		Groups []struct{ Rules []query }
	}
	if err := json.Unmarshal(Read(t, "deploy/chart/files/dashboard.json"), &files); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal(Read(t, "deploy/chart/files/alerts.yaml"), &files); err != nil {
		t.Fatal(err)
	}
	var found []query
	for _, panel := range files.Panels {
		found = append(found, panel.Targets...)
	}
	for _, group := range files.Groups {
		found = append(found, group.Rules...)
	}
	var queries []string
	for _, q := range found {
		queries = append(queries, strings.ReplaceAll(q.Expr, "$__rate_interval", "5m"))
	}
	return queries
}

// QueriedMetrics returns the names of the metrics that Queries read.
func QueriedMetrics(t testing.TB) []string {
	t.Helper()
	names := map[string]bool{}
	for _, name := range regexp.MustCompile(`\b(podcreds|pod_identity|process|go|http)_\w+`).FindAllString(strings.Join(Queries(t), "\n"), -1) {
		names[name] = true
	}
	return slices.Sorted(maps.Keys(names))
}
