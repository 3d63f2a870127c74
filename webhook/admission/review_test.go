package admission

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	admissionv1 "k8s.io/api/admission/v1"

	"podcreds.io/podcreds/internal/jsonread"
	"podcreds.io/podcreds/internal/wiring"
)

// trickyReview has duplicate, escaped and differently cased keys.
const trickyReview = `{"request":{"uid":"first"},"Request":{"uid":"cased"},"request":{"uid":"\ud83d\ude00","namespace":"shop","object":{
"metadata":{"labels":{"eks.amazonaws.com/skip-pod-identity-webhook":""},"labels":{"podcreds.io\/late-binding":"true"}},
"spec":{"serviceAccountName":"first","serviceAccount\u004eame":"web","ServiceAccountName":"admin","HostNetwork":true,
"containers":[{"name":"a","Env":[{"name":"AWS_REGION"}],"env":[{"name":"AWS_ROLE_ARN","name":"X"},{"NAME":"AWS_REGION"}]}]}}}}`

func TestKeysAreReadAsTheAPIServerReadsThem(t *testing.T) {
	r, err := parseReview([]byte(trickyReview))
	if err != nil {
		t.Fatal(err)
	}
	if p := r.pod; r.uid != "😀" || p.ServiceAccount != "web" || p.HostNetwork || p.Skipped() || !p.LateBinding().Decides() || len(p.Containers[0].Env) != 0 {
		t.Errorf("uid %q, pod %+v", r.uid, p)
	}
}

// canonical has encoding/json resolve every duplicate key and escape.
func canonical(data json.RawMessage) json.RawMessage {
	var object map[string]json.RawMessage
	var array []json.RawMessage
	var text string
	switch data = bytes.TrimSpace(data); {
	case data[0] == '{' && json.Unmarshal(data, &object) == nil:
		for key, value := range object {
			object[key] = canonical(value)
		}
		data, _ = json.Marshal(object)
	case data[0] == '[' && json.Unmarshal(data, &array) == nil:
		for i, value := range array {
			array[i] = canonical(value)
		}
		data, _ = json.Marshal(array)
	case data[0] == '"' && json.Unmarshal(data, &text) == nil:
		data, _ = json.Marshal(text)
	}
	return data
}

func FuzzReview(f *testing.F) {
	f.Add(sizedReview(1200))
	f.Add([]byte(trickyReview))
	f.Add([]byte(`{"request":{"uid":"u","object":{"metadata":{"annotations":{"podcreds.io/wait":"1s"}},"spec":{"os":{"name":"windows"},
"securityContext":{"runAsUser":7},"initContainers":[{"resources":{"requests":{"cpu":"1e9"}},"envFrom":[{}],
"env":[{"name":"HTTP_PROXY","value":"a\n\u00e9"},{"name":"NO_PROXY","valueFrom":{}}]}]}}}}`))
	// The libraries repair a lone surrogate differently, and the API server never sends one.
	surrogate := regexp.MustCompile(`(?i)\\ud[89a-f]`)
	h := newHandler(io.Discard)
	f.Fuzz(func(t *testing.T, body []byte) {
		recorder := post(h, bytes.NewReader(body))
		var reply admissionv1.AdmissionReview
		if recorder.Code == http.StatusOK {
			if err := json.Unmarshal(recorder.Body.Bytes(), &reply); err != nil || !reply.Response.Allowed ||
				reply.Response.Patch != nil && !json.Valid(reply.Response.Patch) {
				t.Fatalf("%v in %s", err, recorder.Body)
			}
		}
		if !json.Valid(body) || !utf8.Valid(body) || surrogate.Match(body) ||
			bytes.Count(body, []byte("["))+bytes.Count(body, []byte("{")) >= 300 {
			return
		}
		got, gotErr := parseReview(body)
		if errors.Is(gotErr, jsonread.ErrSyntax) {
			t.Fatal("valid JSON is refused")
		}
		want, wantErr := parseReview(canonical(body))
		if diff := cmp.Diff(want.pod, got.pod, cmpopts.IgnoreFields(wiring.Nodes{}, "Selector"), cmpopts.IgnoreFields(wiring.EnvVar{}, "Hidden")); diff != "" || got.uid != want.uid || (gotErr == nil) != (wantErr == nil) {
			t.Fatalf("uid %q (%v), and by encoding/json %q (%v)\n%s", got.uid, gotErr, want.uid, wantErr, diff)
		}
	})
}
