package docs_test

import (
	"fmt"
	"strings"
	"testing"

	"podcreds.io/podcreds/internal/report"
)

func TestTroubleshootingHasTheAgentsOwnWords(t *testing.T) {
	example := strings.NewReplacer("${account}", "shop/api", "${namespace}", "shop", "${name}", "api", "${role}", "ROLE", "${caller}", "FIRST_ROLE",
		"${cluster}", "prod", "${region}", "eu-west-1", "${service}", "EKS Auth")
	var table strings.Builder
	for _, a := range report.AllAdvice() {
		fmt.Fprintf(&table, "| `%s` | %s | %s |\n", a.Cause, example.Replace(a.Sentence), example.Replace(a.Fix))
	}
	if strings.Contains(table.String(), "${") || !strings.Contains(read("docs/troubleshooting.md"), "|---|\n"+table.String()+"\n") {
		t.Errorf("docs/troubleshooting.md needs these rows, with every fact filled in:\n%s", &table)
	}
}
