package jsonread_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"podcreds.io/podcreds/internal/jsonread"
)

func names(text string) (list []string, err error) {
	err = jsonread.Read([]byte(text), func(r *jsonread.Reader) {
		list = jsonread.Member(r, "items", func(r *jsonread.Reader) []string {
			return jsonread.List(r, func(r *jsonread.Reader) (string, bool) {
				return jsonread.Member(r, "name", (*jsonread.Reader).Text), true
			})
		})
	})
	return list, err
}

func TestReadsOnlyWhatIsAsked(t *testing.T) {
	for text, want := range map[string][]string{
		`{ "x" : {"items":[{"name":"no"}]}, "items" : [ {"name":"a\n","y":[1]} , {"n\u0061me":"b"} ] }`: {"a\n", "b"},
		`{"items":[{"name":1},null,[],{"Name":"x"}]}`:                                                   {"", "", "", ""},
		`{"items":{"name":"a"}}`: nil,
		`[]`:                     nil,
	} {
		if got, err := names(text); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gives %q, %v", text, got, err)
		}
	}
}

func TestRefusesAllButOneWholeValue(t *testing.T) {
	for _, text := range []string{
		``, `{`, `{"items":[`, `{"items":[{"name":}]}`, `{"items":[],}`, `{1:2}`, `{} {}`, `{}]`, `{"x":tru}`, strings.Repeat("[", 10_001) + strings.Repeat("]", 10_001),
	} {
		if _, err := names(text); !errors.Is(err, jsonread.ErrSyntax) {
			t.Errorf("%.40s gives %v", text, err)
		}
	}
}
