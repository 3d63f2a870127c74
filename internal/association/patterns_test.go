package association_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"podcreds.io/podcreds/internal/association"
)

const rolePrefix = "arn:aws:iam::111122223333:role/"

func pattern(name, namespaces, accounts string, spec association.Spec) association.Pattern {
	var o association.ClusterObject
	o.Metadata.Name, o.Spec.Namespaces, o.Spec.ServiceAccounts, o.Spec.Spec = name, strings.Fields(namespaces), strings.Fields(accounts), spec
	return o.Pattern()
}

func account(name string) association.Account {
	namespace, name, _ := strings.Cut(name, "/")
	return association.Account{Namespace: namespace, Name: name}
}

func TestWhichPatternCovers(t *testing.T) {
	var none association.Spec
	patterns := association.NewPatterns([]association.Pattern{
		pattern("z-all", "*", "*", none), pattern("previews", "preview-*", "api worker-*", none), pattern("named", "kube-system shop", "default cni*", none),
		pattern("suffix", "*-prod", "*", none), pattern("zz-host", "shop", "api", none),
	})
	for name, want := range map[string][2]string{
		"preview-1/api": {"previews"}, "preview-/worker-a": {"previews"}, "preview-1/apis": {"z-all"}, "eu-prod/x": {"suffix"},
		"kube-system/api": {}, "other/default": {}, "kube-system/cni-1": {"named"}, "kube-system/default": {"named", "named"},
		"shop/api": {"z-all", "zz-host"}, `shop/a","b`: {},
	} {
		if got := [2]string{patterns.Find(account(name), false).Source, patterns.Find(account(name), true).Source}; got != want {
			t.Errorf("%s gets %q, and %q on the host network; want %q", name, got[0], got[1], want)
		}
	}
}

func TestTheIndexAgreesWithTryingEach(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	word := func(letters string) string {
		text := make([]byte, 1+r.IntN(4))
		for i := range text {
			text[i] = letters[r.IntN(len(letters))]
		}
		return string(text)
	}
	for range 50 {
		var list []association.Pattern
		var each []*regexp.Regexp
		for i := range 20 {
			namespaces, accounts := word("abc*")+" "+word("abc*"), word("abc*")
			list = append(list, pattern(fmt.Sprintf("%02d", i), namespaces, accounts, association.Spec{}))
			each = append(each, regexp.MustCompile(strings.NewReplacer("*", "[abc]*", " ", "|").Replace("^("+namespaces+")/"+accounts+"$")))
		}
		slices.Reverse(list)
		patterns := association.NewPatterns(list)
		for range 100 {
			name, want := word("abc")+"/"+word("abc"), ""
			if i := slices.IndexFunc(each, func(e *regexp.Regexp) bool { return e.MatchString(name) }); i >= 0 {
				want = fmt.Sprintf("%02d", i)
			}
			if got := patterns.Find(account(name), false).Source; got != want {
				t.Fatalf("%s gets %q, want %q", name, got, want)
			}
		}
	}
}

func TestNamesAreFilledIn(t *testing.T) {
	patterns := association.NewPatterns([]association.Pattern{pattern("p", "*", "*", association.Spec{
		RoleARN: rolePrefix + "${namespace}/${serviceAccount}", TargetRoleARN: rolePrefix + "t-${namespace}", ExternalID: "${namespace}:${namespace}",
		SessionName: "${serviceAccount}", Policy: `{"Resource":"${namespace}/${aws:userid}"}`,
	})})
	want := association.Spec{
		RoleARN: rolePrefix + "shop/api", TargetRoleARN: rolePrefix + "t-shop", ExternalID: "shop:shop", SessionName: "api", Policy: `{"Resource":"shop/${aws:userid}"}`,
	}
	if got := patterns.Find(account("shop/api"), false).Spec; got != want || got.Check() != nil || !json.Valid([]byte(got.Policy)) {
		t.Errorf("got %+v: %v", got, got.Check())
	}
	for name, says := range map[string]string{"shop/a": `session name, "a", has 1 characters`, "shop/" + strings.Repeat("a", 65): "role's name"} {
		spec := patterns.Find(account(name), false).Spec
		if err := spec.Check(); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func BenchmarkFindAmong500(b *testing.B) {
	for name, globs := range map[string][2]string{"by namespace": {"team-%d-*", "api"}, "by account": {"preview-*", "app-%d"}, "by suffix": {"*-team-%d", "*"}} {
		var list []association.Pattern
		for i := range 500 {
			fill := func(glob string) string { return strings.ReplaceAll(glob, "%d", fmt.Sprint(i)) }
			list = append(list, pattern(fmt.Sprint(i), fill(globs[0]), fill(globs[1]), association.Spec{RoleARN: rolePrefix + "${namespace}"}))
		}
		patterns := association.NewPatterns(list)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				patterns.Find(account("team-499-pr-1/api"), false)
				patterns.Find(account("preview-1/app-499"), false)
			}
		})
	}
}
