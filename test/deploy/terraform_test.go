package deploy

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTerraformModule(t *testing.T) {
	t.Parallel()
	terraform := Terraform(t, filepath.Join(Copy(t), "terraform"))
	terraform("fmt", "-check", "-diff", "-recursive")
	terraform("validate")
	if out := terraform("test"); !regexp.MustCompile(`[1-9]\d* passed, 0 failed`).MatchString(out) {
		t.Error(out)
	}
}

func TestTerraformExample(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(Copy(t), "terraform", "example")
	if err := os.CopyFS(filepath.Join(dir, "eks"), os.DirFS("testdata/eks")); err != nil {
		t.Fatal(err)
	}
	registry := regexp.MustCompile(`source += "terraform-aws-modules/eks/aws"\n +version = .*`)
	writeFile(t, dir, "main.tf", registry.ReplaceAll(Read(t, "deploy/terraform/example/main.tf"), []byte(`source = "./eks"`)))
	terraform := Terraform(t, dir)
	terraform("validate")

	graph := terraform("graph")
	if !strings.Contains(graph, `"module.podcreds.helm_release.podcreds" -> "module.eks.terraform_data.cluster"`) {
		t.Errorf("the release does not wait for the control plane:\n%s", graph)
	}
	if regexp.MustCompile(`-> "module\.eks\.terraform_data\.(nodes|addons)"`).MatchString(graph) {
		t.Errorf("something waits for nodes or add-ons, which wait for podcreds:\n%s", graph)
	}
}
