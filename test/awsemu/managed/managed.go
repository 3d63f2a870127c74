// Package managed stands in for the webhook that EKS runs in its control plane.
// It has the traits that podcreds must live with: it learns of associations
// late, injects IRSA until then, matches by name only, and replaces whole
// containers. It shares no code with the product.
package managed

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
)

// ConfigurationName is the name of its MutatingWebhookConfiguration on EKS.
const ConfigurationName = "pod-identity-webhook"

// Webhook is an http.Handler for admission reviews of pods.
type Webhook struct {
	Region string
	// Associated reports whether it has learnt of an association, such as awsemu's WebhookKnows.
	Associated func(namespace, serviceAccount string) bool
	// Annotations returns those of a service account, or nil.
	Annotations func(namespace, serviceAccount string) map[string]string
}

type injection struct {
	env                           []corev1.EnvVar
	volume, mount, file, audience string
	labels                        map[string]string
}

type operation[T any] struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value T      `json:"value"`
}

func (h Webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	var pod corev1.Pod
	if json.NewDecoder(r.Body).Decode(&review) != nil || review.Request == nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
		http.Error(w, "not a review of a pod", http.StatusBadRequest)
		return
	}
	response := &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	if in, ok := h.choose(review.Request.Namespace, cmp.Or(pod.Spec.ServiceAccountName, "default")); ok {
		response.Patch, response.PatchType = h.patch(&pod, in), new(admissionv1.PatchTypeJSONPatch)
	}
	review.Request, review.Response = nil, response
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func (h Webhook) choose(namespace, account string) (injection, bool) {
	if h.Associated(namespace, account) {
		const mount, name = "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount", "eks-pod-identity-token"
		return injection{
			env: []corev1.EnvVar{
				{Name: "AWS_CONTAINER_CREDENTIALS_FULL_URI", Value: "http://169.254.170.23/v1/credentials"},
				{Name: "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Value: mount + "/" + name},
			},
			volume: name, mount: mount, file: name, audience: "pods.eks.amazonaws.com",
			labels: map[string]string{"eks.amazonaws.com/pod-identity": "enabled"},
		}, true
	}
	const mount = "/var/run/secrets/eks.amazonaws.com/serviceaccount"
	annotations := h.Annotations(namespace, account)
	role := annotations["eks.amazonaws.com/role-arn"]
	return injection{
		env:    []corev1.EnvVar{{Name: "AWS_ROLE_ARN", Value: role}, {Name: "AWS_WEB_IDENTITY_TOKEN_FILE", Value: mount + "/token"}},
		volume: "aws-iam-token", mount: mount, file: "token",
		audience: cmp.Or(annotations["eks.amazonaws.com/audience"], "sts.amazonaws.com"),
	}, role != ""
}

func (h Webhook) patch(pod *corev1.Pod, in injection) []byte {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			c := &containers[i]
			addUnlessAnySet(c, corev1.EnvVar{Name: "AWS_STS_REGIONAL_ENDPOINTS", Value: "regional"})
			addUnlessAnySet(c, corev1.EnvVar{Name: "AWS_DEFAULT_REGION", Value: h.Region}, corev1.EnvVar{Name: "AWS_REGION", Value: h.Region})
			addUnlessAnySet(c, in.env...)
			if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == in.volume }) {
				c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: in.volume, MountPath: in.mount, ReadOnly: true})
			}
		}
	}
	patch := []json.RawMessage{add("/spec/containers", pod.Spec.Containers)}
	if len(pod.Spec.InitContainers) > 0 {
		patch = append(patch, add("/spec/initContainers", pod.Spec.InitContainers))
	}
	if !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == in.volume }) {
		token := &corev1.ServiceAccountTokenProjection{Audience: in.audience, Path: in.file, ExpirationSeconds: new(int64(86400))}
		source := corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}}}}
		patch = append(patch, add("/spec/volumes", slices.Insert(pod.Spec.Volumes, 0, corev1.Volume{Name: in.volume, VolumeSource: source})))
	}
	if in.labels != nil {
		maps.Copy(in.labels, pod.Labels)
		patch = append(patch, add("/metadata/labels", in.labels))
	}
	return marshal(patch)
}

func addUnlessAnySet(c *corev1.Container, group ...corev1.EnvVar) {
	for _, v := range group {
		if slices.ContainsFunc(c.Env, func(have corev1.EnvVar) bool { return have.Name == v.Name }) {
			return
		}
	}
	c.Env = append(c.Env, group...)
}

func add[T any](path string, value T) json.RawMessage {
	return marshal(operation[T]{"add", path, value})
}

func marshal[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // API types always encode
	}
	return data
}
