package identities

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/names"
)

const identitiesSample = `{"identities":[{"namespace":"shop","serviceAccount":"web"}]}`

func web() association.Account { return association.Account{Namespace: "shop", Name: "web"} }

func TestIdentitiesAsPeopleSaveThem(t *testing.T) {
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(identitiesSample)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		identitiesSample, "\uFEFF" + identitiesSample + "\r\n\r\n", utf16,
		`{"version":2,"Identities":[{"Namespace":" Shop","serviceaccount":"web\n","role":"x"}]}`,
	} {
		if accounts, err := parse([]byte(text)); err != nil || len(accounts) != 1 || !accounts[web()] {
			t.Errorf("%q gives %v, %v", text, accounts, err)
		}
	}
	for _, text := range []string{"", " \n", "{}", `{"identities":null}`, `{"identities":[]}`} {
		if accounts, err := parse([]byte(text)); err != nil || len(accounts) != 0 {
			t.Errorf("%q gives %v, %v", text, accounts, err)
		}
	}
	for text, want := range map[string]string{
		identitiesSample[:30]:                           "unexpected EOF",
		identitiesSample + identitiesSample:             "nothing after it",
		`{"identites":[]}`:                              `unknown field "identites"`,
		`{"identities":[{"namespace":"a","name":"b"}]}`: "identity 1",
		`identities: []`:                                `want {"identities"`,
	} {
		if _, err := parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestIdentitiesReload(t *testing.T) {
	path := filepath.Join(t.TempDir(), "identities.json")
	identities, err := Open(path)
	if err != nil || identities.Has(web()) {
		t.Fatalf("a missing file gives %v", err)
	}
	for i, step := range []struct {
		content       string
		fails, listed bool
	}{
		{identitiesSample, false, true},
		{"{", true, true},
		{strings.Repeat(" ", maxBytes+1), true, true},
		{"", false, true}, // It may be in the middle of a rewrite.
		{"", false, false},
		{identitiesSample, false, true},
	} {
		if err := os.WriteFile(path, []byte(step.content), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := identities.load(); (err != nil) != step.fails || identities.Has(web()) != step.listed {
			t.Errorf("step %d: error %v, listed %t", i, err, identities.Has(web()))
		}
	}
}

func FuzzIdentities(f *testing.F) {
	f.Add([]byte(identitiesSample))
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Fuzz(func(t *testing.T, content []byte) {
		accounts, err := parse(content)
		for account := range accounts {
			if err != nil || !names.Valid(account) {
				t.Fatalf("%q is listed, with error %v", account, err)
			}
		}
	})
}
