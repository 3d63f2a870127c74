package check_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"

	"podcreds.io/podcreds/cli/check"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func awkward() *rapid.Generator[string] {
	return rapid.StringOf(rapid.RuneFrom([]rune("ab='\"\\$`;|&<>(){}*?~!# \t\r\n\x1b\x7f\u009b\u202e\U000e0001é")))
}

func acts(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }

func TestAShellGetsEachWordAsText(t *testing.T) {
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		word := awkward().Draw(r, "word")
		cmd := exec.Command("sh", "-c", string(check.Shell("printf", "[%s]", word)))
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		if want := "[" + check.Printable(word) + "]"; err != nil || string(out) != want {
			r.Fatalf("got %q and %v, want %q", out, err, want)
		}
	})
}

func TestJSONIsPrintableAndLosesNothing(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		text := awkward().Draw(r, "text")
		var out strings.Builder
		var back string
		if check.JSON(&out, text) != nil || json.Unmarshal([]byte(out.String()), &back) != nil || back != text || strings.ContainsFunc(out.String(), acts) {
			r.Fatalf("%q became %q", text, out.String())
		}
	})
}

func TestTextNeverAddsALineToAPage(t *testing.T) {
	page := func(text string) string {
		var p check.Page
		p.Title(text)
		p.Checks([]check.Check{check.New(check.Problem, check.Cause(text), text, text).With(check.Fix{
			Text: text, Command: check.Shell(text), Policy: check.Allow(check.Statement{Resource: "r" + text}),
		})})
		return p.String()
	}
	rapid.Check(t, func(r *rapid.T) {
		if got := page(awkward().Draw(r, "text")); strings.ContainsFunc(got, acts) || strings.Count(got, "\n") != strings.Count(page("x"), "\n") {
			r.Fatalf("got %q", got)
		}
	})
}
