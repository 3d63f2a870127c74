package admission

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/valyala/fastjson"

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

var errTooLarge = errors.New("the review is too large")

// review is what the webhook reads of an AdmissionReview.
type review struct {
	apiVersion string
	uid        string
	// pod is nil unless the review is of a pod's creation.
	pod *wiring.Pod
	// unreadable says why such a review has no pod all the same.
	unreadable error
}

// parseReview fails only where no reply can be addressed. Its errors never
// quote the body, which may hold secrets.
func parseReview(parser *fastjson.Parser, body []byte) (review, error) {
	root, err := parser.ParseBytes(body)
	if err != nil {
		return review{}, fmt.Errorf("the body is not JSON, or nests deeper than %d levels", fastjson.MaxDepth)
	}
	request := wiring.Field(root, "request")
	r := review{apiVersion: cmp.Or(wiring.Text(root, "apiVersion"), versionV1), uid: wiring.Text(request, "uid")}
	if r.apiVersion != versionV1 && r.apiVersion != versionV1Beta1 {
		return review{}, errors.New("the body is not an AdmissionReview of " + versionV1)
	}
	if r.uid == "" || len(r.uid) > maxUIDBytes {
		return review{}, fmt.Errorf("the body is not an AdmissionReview: request.uid is missing or longer than %d bytes", maxUIDBytes)
	}
	is := func(object *fastjson.Value, field, want string) bool {
		got := wiring.Field(object, field).GetStringBytes()
		return len(got) == 0 || string(got) == want
	}
	if !is(request, "operation", "CREATE") || !is(wiring.Field(request, "kind"), "kind", "Pod") || !is(request, "subResource", "") {
		return r, nil
	}
	pod := &wiring.Pod{}
	if r.unreadable = pod.Decode(wiring.Field(request, "object")); r.unreadable == nil {
		pod.Namespace = cmp.Or(wiring.Text(request, "namespace"), pod.Namespace)
		r.pod = pod
	}
	return r, nil
}

// reply is an AdmissionReview that allows the request, as every reply does.
type reply struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Response   struct {
		UID       string   `json:"uid"`
		Allowed   bool     `json:"allowed"`
		PatchType string   `json:"patchType,omitempty"`
		Patch     []byte   `json:"patch,omitempty"`
		Warnings  []string `json:"warnings,omitempty"`
	} `json:"response"`
}

func (r review) reply(patch []byte, warnings []string) *reply {
	answer := &reply{APIVersion: r.apiVersion, Kind: "AdmissionReview"}
	response := &answer.Response
	response.UID, response.Allowed, response.Patch, response.Warnings = r.uid, true, patch, warnings
	if patch != nil {
		response.PatchType = "JSONPatch"
	}
	return answer
}
