package deploy

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

// flatten records each leaf of the values as compact JSON. An empty map is a leaf.
func flatten(path string, value json.RawMessage, leaves map[string]string) {
	var children map[string]json.RawMessage
	if json.Unmarshal(value, &children) != nil || len(children) == 0 {
		leaves[path] = string(value)
		return
	}
	if path != "" {
		path += "."
	}
	for key, child := range children {
		flatten(path+key, child, leaves)
	}
}

// nameList matches a table's cell that holds only names, such as `a`, `b.c`.
const nameList = "(?:`[\\w.*]+`(?:, )?)+"

func namesIn(cell string) []string { return strings.Split(strings.ReplaceAll(cell, "`", ""), ", ") }

func TestValuesPageMatchesTheChart(t *testing.T) {
	t.Parallel()
	values, err := yaml.YAMLToJSON(Read(t, "deploy/chart/values.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	chart, page := map[string]string{}, map[string]string{}
	flatten("", values, chart)
	for _, row := range regexp.MustCompile("(?m)^\\| ("+nameList+") \\| `([^`]+)` \\|").FindAllStringSubmatch(string(Read(t, "docs/values.md")), -1) {
		value, err := yaml.YAMLToJSON([]byte(row[2]))
		if err != nil {
			t.Fatalf("%s: %v", row[1], err)
		}
		for _, key := range namesIn(row[1]) {
			page[strings.Replace(key, "*", "agent", 1)], page[strings.Replace(key, "*", "webhook", 1)] = string(value), string(value)
		}
	}
	if diff := cmp.Diff(chart, page); diff != "" {
		t.Errorf("docs/values.md differs (-chart +page):\n%s", diff)
	}
}

func TestTerraformPageListsEveryVariable(t *testing.T) {
	t.Parallel()
	names := func(pattern string, files ...string) []string {
		found := map[string]bool{}
		for _, file := range files {
			for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(Read(t, file), -1) {
				for _, name := range namesIn(string(match[1])) {
					found[name] = true
				}
			}
		}
		return slices.Sorted(maps.Keys(found))
	}
	module := names(`(?m)^(?:variable|output) "(\w+)"`, "deploy/terraform/variables.tf", "deploy/terraform/outputs.tf")
	if diff := cmp.Diff(module, names("(?m)^\\| ("+nameList+") \\|", "docs/terraform.md")); diff != "" || len(module) == 0 {
		t.Errorf("docs/terraform.md differs (-module +page):\n%s", diff)
	}
}
