package main

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/eks"
	"podcreds.io/podcreds/test/nodes"
)

// lendPrograms lets the real kubelet run pods whose images it cannot pull. A webhook that
// runs before podcreds' gives them busybox, this machine's programs and the emulator's address.
func lendPrograms(ctx context.Context, c *eks.Cluster, clients string) error {
	certificate, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
	if err != nil {
		return err
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		if json.NewDecoder(r.Body).Decode(&review) != nil || review.Request == nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			http.Error(w, "not a review of a pod", http.StatusBadRequest)
			return
		}
		lend(&pod.Spec, clients, c.AWSEnv(false))
		spec, _ := json.Marshal(pod.Spec) // it was JSON a moment ago
		review.Request, review.Response = nil, &admissionv1.AdmissionResponse{
			UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil, `[{"op": "replace", "path": "/spec", "value": %s}]`, spec),
		}
		_ = json.NewEncoder(w).Encode(review)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	return c.Apply(ctx, fmt.Appendf(nil, `
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: playground}
webhooks:
  - name: images.playground.podcreds.io
    clientConfig: {url: %q, caBundle: %s}
    objectSelector: {matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [podcreds]}]}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    admissionReviewVersions: [v1]
    sideEffects: None`, server.URL, base64.StdEncoding.EncodeToString(c.CA)))
}

func lend(pod *corev1.PodSpec, clients string, env []corev1.EnvVar) {
	// The cluster has no DNS.
	pod.DNSPolicy = corev1.DNSDefault
	var mounts []corev1.VolumeMount
	for i, path := range []string{clients, "/lib", "/lib64", "/usr"} {
		name := fmt.Sprint("playground-", i)
		if slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == name }) {
			return // a copy of a pod that has them
		}
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}})
		mounts = append(mounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: true})
	}
	env = append(env, corev1.EnvVar{Name: "PATH", Value: clients + "/bin:/bin:/usr/bin"})
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			c := &containers[i]
			c.Command, c.Args = commandOf(*c), nil
			c.Image, c.ImagePullPolicy = nodes.BusyboxImage, corev1.PullNever
			c.Env, c.VolumeMounts = slices.Concat(env, c.Env), append(c.VolumeMounts, mounts...)
		}
	}
}
