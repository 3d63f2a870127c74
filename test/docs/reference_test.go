package docs_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/agent"
	"podcreds.io/podcreds/cli"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook"
)

func TestFlags(t *testing.T) {
	// These two variables are flags' defaults.
	t.Setenv("NODE_NAME", "")
	t.Setenv("POD_NAMESPACE", "")
	code, docs := set{}, set{}
	var collect func(*cobra.Command)
	collect = func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			heading, value := cmd.CommandPath(), flag.DefValue
			if flag.Name == "verbosity" {
				heading = cmd.Root().Name()
			}
			if kind := flag.Value.Type(); strings.HasSuffix(kind, "Slice") || strings.HasSuffix(kind, "Array") {
				value = value[1 : len(value)-1]
			}
			for _, name := range []string{"--" + flag.Name, "-" + flag.Shorthand} {
				if !flag.Hidden && name != "-" {
					code[fmt.Sprintf("%s %s, default %q", heading, name, value)] = true
				}
			}
		})
		for _, sub := range cmd.Commands() {
			collect(sub)
		}
	}
	for _, program := range []*cobra.Command{cli.Command(), agent.Command(time.Now), webhook.Command()} {
		collect(program)
	}
	for _, r := range reference("Flags") {
		for _, name := range codeSpans(r.cells[0]) {
			docs[fmt.Sprintf("%s %s, default %q", r.heading, name, strings.Trim(r.cells[1], " `"))] = true
		}
	}
	agree(t, code, docs)
}

// product visits the syntax of the three programs.
func product(t *testing.T, visit func(ast.Node)) {
	t.Helper()
	for _, name := range files(t, []string{"agent", "cli", "cmd", "internal", "webhook"}, ".go") {
		if !strings.HasSuffix(name, "_test.go") {
			for node := range ast.Preorder(must(parser.ParseFile(token.NewFileSet(), name, read(name), parser.SkipObjectResolution))) {
				visit(node)
			}
		}
	}
}

// literal returns a string literal's value, or "".
func literal(node ast.Node) string {
	if l, ok := node.(*ast.BasicLit); ok && l.Kind == token.STRING {
		return must(strconv.Unquote(l.Value))
	}
	return ""
}

func TestLabelsAndAnnotations(t *testing.T) {
	const key = `((?:podcreds\.io/|eks\.amazonaws\.com/|startup-taint\.[a-z.-]+/podcreds-)[a-z-]+)`
	code, docs := set{}, set{}
	product(t, func(node ast.Node) {
		for _, name := range captures("^"+key+"$", literal(node)) {
			code[name] = true
		}
	})
	for _, suffix := range captures(`Suffix += "(/[a-z-]+)"`, read("internal/wiring/names.go")) {
		code[wiring.Defaults().AnnotationPrefix+suffix] = true
	}
	for _, name := range files(t, []string{"deploy/chart/templates"}, ".yaml", ".tpl") {
		for _, name := range captures(`[\s"]`+key+`[\s":,]`, read(name)) {
			code[name] = true
		}
	}
	for _, r := range reference("Labels, annotations and taints") {
		docs[codeSpans(r.cells[0])[0]] = true
	}
	agree(t, code, docs)
}

type schema struct {
	Properties map[string]schema
}

func TestCRDFields(t *testing.T) {
	code, docs := set{}, set{}
	for _, name := range files(t, []string{"deploy/chart/crds"}, ".yaml") {
		var crd struct {
			Spec struct {
				Names    struct{ Kind string }
				Versions []struct {
					Schema struct{ OpenAPIV3Schema schema }
				}
			}
		}
		if err := yaml.Unmarshal([]byte(read(name)), &crd); err != nil {
			t.Fatal(err)
		}
		for _, version := range crd.Spec.Versions {
			for part, fields := range version.Schema.OpenAPIV3Schema.Properties {
				for field := range fields.Properties {
					code[crd.Spec.Names.Kind+" "+part+"."+field] = true
				}
			}
		}
	}
	for _, r := range reference("CRDs") {
		for _, field := range codeSpans(r.cells[0]) {
			docs[r.heading+" "+field] = true
		}
	}
	agree(t, code, docs)
}

// TestMetrics reads the source, since a running program shows a series only once it has counted.
func TestMetrics(t *testing.T) {
	series := regexp.MustCompile(`^((?:podcreds|pod_identity|http_request)_[a-z_]+)(\{.*\})?$`)
	describe := func(name string, labels []string) string {
		return fmt.Sprint(name, " ", slices.Sorted(slices.Values(labels)))
	}
	code, docs, seen := set{}, set{}, map[ast.Node]bool{}
	product(t, func(node ast.Node) {
		if call, ok := node.(*ast.CallExpr); ok {
			if name, labels := collector(call); series.MatchString(literal(name)) {
				code[describe(literal(name), labels)], seen[name] = true, true
			}
		}
		// The agent's library takes the labels inside the name.
		if parts := series.FindStringSubmatch(literal(node)); parts != nil && !seen[node] {
			code[describe(parts[1], captures(`(\w+)=`, parts[2]))] = true
		}
	})
	for _, r := range reference("Metrics") {
		docs[describe(codeSpans(r.cells[0])[0], codeSpans(r.cells[1]))] = true
	}
	agree(t, code, docs)
}

// collector reads a call of client_golang's form: options with a Name and ConstLabels, then label names.
func collector(call *ast.CallExpr) (name ast.Node, labels []string) {
	for _, argument := range call.Args {
		composite, ok := argument.(*ast.CompositeLit)
		if !ok {
			continue
		}
		for node := range ast.Preorder(composite) {
			if pair, ok := node.(*ast.KeyValueExpr); ok && fmt.Sprint(pair.Key) == "Name" {
				name = pair.Value
			} else if ok {
				labels = append(labels, literal(pair.Key))
			}
		}
		for _, element := range composite.Elts {
			labels = append(labels, literal(element))
		}
	}
	return name, slices.DeleteFunc(labels, func(label string) bool { return label == "" })
}

func TestTroubleshootingHasEveryCause(t *testing.T) {
	causes := []string{report.ReasonRecovered, report.ReasonNotWired, report.ReasonRepaired}
	product(t, func(node ast.Node) {
		if constant, ok := node.(*ast.ValueSpec); ok && len(constant.Values) == 1 {
			kind := constant.Type
			if qualified, ok := kind.(*ast.SelectorExpr); ok {
				kind = qualified.Sel
			}
			if cause := literal(constant.Values[0]); fmt.Sprint(kind) == "Cause" && cause != string(report.Served) {
				causes = append(causes, cause)
			}
		}
	})
	prose, _ := split(read("docs/troubleshooting.md"))
	for _, cause := range causes {
		if !slices.Contains(codeSpans(prose), cause) {
			t.Errorf("docs/troubleshooting.md lacks `%s`", cause)
		}
	}
	if !slices.Contains(causes, string(report.Throttled)) || !slices.Contains(causes, "OldSDK") {
		t.Errorf("found only %v in the code", causes)
	}
}
