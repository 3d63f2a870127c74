package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// refused stands for a call that got no credentials.
	refused = "refused"
	// callerScript starts a new CLI for each call, so that none uses credentials from before.
	callerScript = "while true; do aws sts get-caller-identity --query Arn --output text || echo " + refused + "; sleep 1; done"
	probe        = "probe"
)

// createAccount makes a service account. Each has one pod, of the same name.
func (r *run) createAccount(ctx context.Context, name string) error {
	_, err := r.kube.CoreV1().ServiceAccounts(r.name).Create(ctx, &corev1.ServiceAccount{ObjectMeta: r.meta(name)}, metav1.CreateOptions{})
	return err
}

// createPod makes a pod that is never restarted or replaced, on a node that podcreds' agent serves.
func (r *run) createPod(ctx context.Context, name, script string, labels map[string]string) (*corev1.Pod, error) {
	pod := &corev1.Pod{ObjectMeta: r.meta(name), Spec: corev1.PodSpec{
		ServiceAccountName: name, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: "eks.amazonaws.com/compute-type", Operator: corev1.NodeSelectorOpNotIn, Values: []string{"auto", "fargate"}},
			}}},
		}}},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsUser: new(int64(65534)), RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: "main", Image: r.image, Command: []string{"sh", "-c", script},
			SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
		}},
	}}
	maps.Copy(pod.Labels, labels)
	return r.kube.CoreV1().Pods(r.name).Create(ctx, pod, metav1.CreateOptions{})
}

func (r *run) deletePod(ctx context.Context, name string) {
	_ = r.kube.CoreV1().Pods(r.name).Delete(ctx, name, metav1.DeleteOptions{}) // it goes with the namespace at the latest
}

// startProbe also shows that the image runs, before anything is timed.
func (r *run) startProbe(ctx context.Context) error {
	if err := r.createAccount(ctx, probe); err != nil {
		return err
	}
	pod, err := r.createPod(ctx, probe, "aws --version && sleep 86400", map[string]string{"eks.amazonaws.com/skip-pod-identity-webhook": "true"})
	if err != nil {
		return err
	}
	if _, err := r.await(ctx, time.Now(), func(ctx context.Context) error {
		log, err := r.log(ctx, probe)
		if err == nil && !strings.Contains(log, "aws-cli/") {
			err = fmt.Errorf("the image's AWS CLI has printed %q", log)
		}
		return err
	}); err != nil {
		return err
	}
	request, err := r.kube.CoreV1().ServiceAccounts(r.name).CreateToken(ctx, probe, &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		Audiences: []string{audience}, ExpirationSeconds: new(int64(4 * 3600)),
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}, metav1.CreateOptions{})
	if err == nil {
		r.token = request.Status.Token
	}
	return err
}

func (r *run) log(ctx context.Context, name string) (string, error) {
	pods := r.kube.CoreV1().Pods(r.name)
	pod, err := pods.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	if pod.Status.Phase == corev1.PodPending {
		return "", fmt.Errorf("the pod %s is Pending", name)
	}
	log, err := pods.GetLogs(name, &corev1.PodLogOptions{Container: "main"}).DoRaw(ctx)
	return string(log), err
}

// startCaller starts a pod that keeps asking who it is, and checks that admission wired it.
func (r *run) startCaller(ctx context.Context, name string, labels map[string]string) error {
	pod, err := r.createPod(ctx, name, callerScript, labels)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(pod.Spec.Containers[0].Env, func(v corev1.EnvVar) bool { return v.Name == "AWS_CONTAINER_CREDENTIALS_FULL_URI" }) {
		return errors.New("the pod was admitted with no credential variables")
	}
	if _, version, found := strings.Cut(pod.Annotations["podcreds.io/wired"], "version="); found {
		r.wired, _, _ = strings.Cut(version, ",")
	}
	return nil
}

// awaitCaller waits until a pod's latest call gave want, a role or refused. It also returns how many
// calls were refused, and fails at once if any gave an identity other than want or those allowed.
func (r *run) awaitCaller(ctx context.Context, name string, since time.Time, want string, allowed ...string) (took time.Duration, refusals int, err error) {
	took, err = r.await(ctx, since, func(ctx context.Context) error {
		log, err := r.log(ctx, name)
		if err != nil {
			return err
		}
		latest, complaint := "no answer", ""
		refusals = 0
		for line := range strings.Lines(log) {
			switch line = strings.TrimSpace(line); {
			case line == refused:
				latest, refusals = refused, refusals+1
			case strings.HasPrefix(line, "arn:"):
				if latest, complaint = r.roleOf(line), ""; latest != want && !slices.Contains(allowed, latest) {
					return fatalError{fmt.Errorf("the pod got a wrong identity: %s", latest)}
				}
			case line != "":
				complaint = " (" + line + ")"
			}
		}
		if latest != want {
			return fmt.Errorf("the pod's latest call gave %q, not %q%s", latest, want, complaint)
		}
		return nil
	})
	return took, refusals, err
}
