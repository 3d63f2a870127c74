package admission

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"podcreds.io/podcreds/internal/jsonread"
	"podcreds.io/podcreds/internal/wiring"
)

const (
	// maxReviewBytes leaves room for escaping in the 3 MiB that the API server accepts.
	maxReviewBytes = 8 << 20
	// maxUIDBytes bounds the one thing that a reply repeats.
	maxUIDBytes = 128

	versionV1      = "admission.k8s.io/v1"
	versionV1Beta1 = "admission.k8s.io/v1beta1"
)

var (
	errTooLarge = errors.New("the review is too large")
	errNoObject = errors.New("the review has no object")
)

// review is what the webhook reads of an AdmissionReview.
type review struct {
	apiVersion string
	uid        string
	// pod is nil unless the review is of a pod's creation, or of its ephemeral containers.
	pod *wiring.Pod
	// debugged is set for the latter. It holds the names of those that the pod had before.
	debugged map[string]bool
	// unreadable says why such a review has no pod all the same.
	unreadable error
}

// parseReview fails only where no reply can be addressed. Its errors never
// quote the body, which may hold secrets.
func parseReview(body []byte) (parsed review, err error) {
	var version []byte
	err = jsonread.Read(body, func(r *jsonread.Reader) {
		for name := range r.Members() {
			switch string(name) {
			case "apiVersion":
				version = r.Bytes()
			case "request":
				parsed = parseRequest(r)
			}
		}
	})
	switch {
	case err != nil:
		return review{}, fmt.Errorf("the body is %w", err)
	case is(version, versionV1):
		parsed.apiVersion = versionV1
	case is(version, versionV1Beta1):
		parsed.apiVersion = versionV1Beta1
	default:
		return review{}, errors.New("the body is not an AdmissionReview of " + versionV1)
	}
	if parsed.uid == "" || len(parsed.uid) > maxUIDBytes {
		return review{}, fmt.Errorf("the body is not an AdmissionReview: request.uid is missing or longer than %d bytes", maxUIDBytes)
	}
	return parsed, nil
}

// is takes a missing field for the usual value.
func is(field []byte, usual string) bool { return len(field) == 0 || string(field) == usual }

func parseRequest(r *jsonread.Reader) (parsed review) {
	var operation, kind, subResource []byte
	var namespace string
	var old wiring.Pod
	pod, unreadable := &wiring.Pod{}, errNoObject
	for name := range r.Members() {
		switch string(name) {
		case "uid":
			parsed.uid = r.Text()
		case "operation":
			operation = r.Bytes()
		case "kind":
			kind = jsonread.Member(r, "kind", (*jsonread.Reader).Bytes)
		case "subResource":
			subResource = r.Bytes()
		case "namespace":
			namespace = r.Text()
		case "object":
			unreadable = pod.Decode(r)
		case "oldObject":
			if old = (wiring.Pod{}); r.Is('{') {
				_ = old.Decode(r) // It has no more of anything than the new object.
			}
		}
	}
	switch {
	case !is(kind, "Pod"):
		return parsed
	case string(operation) == "UPDATE" && string(subResource) == "ephemeralcontainers":
		parsed.debugged = map[string]bool{}
		for _, c := range old.Debuggers {
			parsed.debugged[c.Name] = true
		}
	case !is(operation, "CREATE") || !is(subResource, ""):
		return parsed
	}
	if parsed.unreadable = unreadable; unreadable == nil {
		pod.Namespace = cmp.Or(namespace, pod.Namespace)
		parsed.pod = pod
	}
	return parsed
}

// answer is what a reply says beyond allowing the request, as every reply does.
type answer struct {
	patch    []byte
	warnings []string
}

// appendReply appends the AdmissionReview that carries an answer.
func (r review) appendReply(text []byte, a answer) []byte {
	quote := func(syntax, value string) {
		text, _ = jsontext.AppendQuote(append(text, syntax...), value) // Invalid UTF-8 is replaced.
	}
	quote(`{"kind":"AdmissionReview","apiVersion":`, r.apiVersion)
	quote(`,"response":{"allowed":true,"uid":`, r.uid)
	if a.patch != nil {
		text = append(text, `,"patchType":"JSONPatch","patch":"`...)
		text = append(base64.StdEncoding.AppendEncode(text, a.patch), '"')
	}
	if len(a.warnings) > 0 {
		quote(`,"warnings":[`, a.warnings[0])
		for _, warning := range a.warnings[1:] {
			quote(",", warning)
		}
		text = append(text, ']')
	}
	return append(text, "}}"...)
}
