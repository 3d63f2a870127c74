package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Most of the agent's resident memory is its binary, and it runs on every node.
func TestHeavyAndTestPackagesStayOut(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	linked := strings.Fields(string(out))
	if err != nil || !slices.Contains(linked, "k8s.io/client-go/tools/cache") {
		t.Fatalf("go list gave no plausible list: %v", err)
	}
	for _, forbidden := range []string{
		"k8s.io/client-go/kubernetes", "k8s.io/client-go/informers", "k8s.io/client-go/dynamic", "k8s.io/api", "sigs.k8s.io/controller-runtime",
		"google.golang.org/protobuf", "github.com/aws/aws-sdk-go-v2/service/eks",
		"podcreds.io/podcreds/test", "podcreds.io/podcreds/webhook", "podcreds.io/podcreds/internal/wiring", "testing",
	} {
		for _, pkg := range linked {
			if strings.HasPrefix(pkg+"/", forbidden+"/") {
				t.Errorf("the agent links %s", pkg)
			}
		}
	}
}
