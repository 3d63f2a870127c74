package wiring_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"podcreds.io/podcreds/internal/wiring"
)

func TestRoleMap(t *testing.T) {
	roles := must(wiring.ParseRoleMap("\uFEFF" + `{" Shop / Web":{"roleArn":" a\n"},"*/web":{"RoleARN":"b"},"old/x":null}` + "\r\n"))
	for account, want := range map[[2]string]string{{"shop", "web"}: "a", {"other", "web"}: "b", {"shop", "db"}: "", {"old", "x"}: ""} {
		if got := roles.Find(account[0], account[1]).RoleARN; got != want {
			t.Errorf("%s has role %q, want %q", account, got, want)
		}
	}
	for text, want := range map[string]string{
		`{"web":{}}`: "namespace/account", `[]`: "not a JSON object", `{"a/b":{"RoleARN":"x"},"A/b":{"RoleARN":"y"}}`: "disagree",
	} {
		if _, err := wiring.ParseRoleMap(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}

func FuzzRoleMap(f *testing.F) {
	f.Add(`{"shop/web":{"RoleARN":"arn:aws:iam::111122223333:role/web","Audience":"a","UseRegionalSTS":true,"TokenExpiration":-1}}`)
	f.Add(`{"*/web":null,"":{}}`)
	f.Fuzz(func(t *testing.T, text string) {
		roles, err := wiring.ParseRoleMap(text)
		if err != nil {
			return
		}
		again, err := wiring.ParseRoleMap(string(must(json.Marshal(roles))))
		if diff := cmp.Diff(roles, again); err != nil || diff != "" {
			t.Fatalf("cleaning is not stable: %v\n%s", err, diff)
		}
		for _, mapped := range roles {
			pod, _ := admit(t, wiring.Defaults(), wiring.Facts{Mapped: mapped}, plainPod())
			checkText(t, pod, mapped.RoleARN)
		}
	})
}

func FuzzAnnotations(f *testing.F) {
	f.Add(role, "sts.amazonaws.com", "3600", "true", "60s", "side, init", false)
	f.Add(`$(A)$$"\`, "\x00", "-1", "maybe", "1e9h", `"app`, true)
	f.Add(`$(A)$$"`, "", "", "", "", "", false)
	f.Fuzz(func(t *testing.T, role, audience, expiration, toggle, wait, skip string, eks bool) {
		annotations := map[string]string{
			"eks.amazonaws.com/role-arn": role, "eks.amazonaws.com/audience": audience,
			"eks.amazonaws.com/token-expiration": expiration, "eks.amazonaws.com/sts-regional-endpoints": toggle,
			"eks.amazonaws.com/skip-containers": skip, wiring.WaitAnnotation: wait,
			wiring.RegionAnnotation: toggle, wiring.WiredAnnotation: skip,
		}
		if !utf8.ValidString(role) {
			return // The API server sends only UTF-8.
		}
		s := wiring.Defaults()
		s.AgentImage, s.Region = "podcreds", "us-west-2"
		written := typed(plainPod())
		written.Annotations = annotations
		account := s.ParseAccount(nil, annotations)
		// Only quotes and spaces at the ends may go.
		if before, after, found := strings.Cut(role, account.Role); !found || account.Role != "" && strings.ContainsFunc(before+after, unicode.IsLetter) {
			t.Fatalf("role %q is read as %q", role, account.Role)
		}
		pod, _ := admit(t, s, wiring.Facts{EKS: eks, Account: account}, must(json.Marshal(written)))
		checkText(t, pod, account.Role)
	})
}

// checkText fails if the kubelet would not give the program exactly the role, or
// if the API server would refuse the token's lifetime.
func checkText(t *testing.T, pod []byte, role string) {
	t.Helper()
	spec := typed(pod).Spec
	for _, v := range spec.Containers[0].Env {
		if v.Name == wiring.EnvRoleARN &&
			(strings.Contains(strings.ReplaceAll(v.Value, "$$", ""), "$") || strings.ReplaceAll(v.Value, "$$", "$") != role) {
			t.Fatalf("role %q is written as %q", role, v.Value)
		}
	}
	for _, v := range spec.Volumes {
		if seconds := *v.Projected.Sources[0].ServiceAccountToken.ExpirationSeconds; seconds < 600 || seconds > 1<<32 {
			t.Fatalf("the token lasts %d s", seconds)
		}
	}
}

func TestSettingsAsPeopleWriteThem(t *testing.T) {
	s := wiring.Defaults()
	for text, want := range map[string]wiring.Account{
		`"` + role + `"`: {Role: role}, " '" + role + "'\n": {Role: role}, `\"` + role + `\"`: {Role: role},
		"null": {BlankRole: true}, `""`: {BlankRole: true}, "<no value>": {BlankRole: true}, "": {},
	} {
		if got := s.ParseAccount(nil, map[string]string{"eks.amazonaws.com/role-arn": text}); got != want {
			t.Errorf("%q gives %+v", text, got)
		}
	}
	said := map[string]string{wiring.LateBindingLabel: "true", wiring.WaitAnnotation: "5s", wiring.RegionAnnotation: "false", wiring.RepairLabel: "false"}
	want := wiring.Account{LateBinding: wiring.On, Wait: "5s", InjectRegion: wiring.Off, Repair: wiring.Off}
	var f wiring.Facts
	f.SetNamespace(nil, said)
	pod := wiring.Pod{Annotations: said}
	if s.ParseAccount(said, nil) != want || s.ParseAccount(nil, said) != want || f.Namespace != wiring.On || pod.LateBinding() != wiring.On {
		t.Error("a label does not count as the annotation, or the other way round")
	}
}
