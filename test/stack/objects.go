package stack

import (
	"bytes"
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/wait"
)

// LateBinding returns the label that turns late binding on.
func LateBinding() map[string]string { return map[string]string{"podcreds.io/late-binding": "true"} }

// IRSA returns the annotation that gives an account an IRSA role.
func IRSA(role string) map[string]string {
	return map[string]string{"eks.amazonaws.com/role-arn": awsemu.RoleARN(role)}
}

func unlessExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// CreateNode creates a Node object, unless it exists.
func (s *Stack) CreateNode(ctx context.Context, name string) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}
	_, err := s.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	return unlessExists(err)
}

// CreateNamespace creates a namespace.
func (s *Stack) CreateNamespace(ctx context.Context, name string, labels map[string]string) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
	_, err := s.Client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	return err
}

// CreateAccount creates a service account.
func (s *Stack) CreateAccount(ctx context.Context, namespace, name string, annotations map[string]string) error {
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}
	_, err := s.Client.CoreV1().ServiceAccounts(namespace).Create(ctx, account, metav1.CreateOptions{})
	return err
}

// Declare creates or changes a Declared association with only a role. Use Apply for the other fields.
func (s *Stack) Declare(ctx context.Context, namespace, account, role string) error {
	return s.Apply(ctx, fmt.Appendf(nil, `
apiVersion: podcreds.io/v1alpha1
kind: Association
metadata: {namespace: %q, name: %q}
spec: {roleArn: %q}`, namespace, account, awsemu.RoleARN(role)))
}

// Mirrored reports whether any MirroredAssociation mentions the text, such as an association's id.
func (s *Stack) Mirrored(ctx context.Context, text string) (bool, error) {
	list, err := s.Client.RESTClient().Get().AbsPath("/apis/podcreds.io/v1alpha1/mirroredassociations").DoRaw(ctx)
	return bytes.Contains(list, []byte(text)), err
}

// AwaitMirrored waits until Mirrored is true.
func (s *Stack) AwaitMirrored(ctx context.Context, text string) error {
	return wait.Until(ctx, "the mirror", func() error {
		mirrored, err := s.Mirrored(ctx, text)
		if err == nil && !mirrored {
			err = fmt.Errorf("it lacks %s", text)
		}
		return err
	})
}

// NewPod returns a pod on Node with one container, "app".
func NewPod(namespace, name, account string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		Spec: corev1.PodSpec{
			ServiceAccountName: account, NodeName: Node,
			Containers: []corev1.Container{{Name: "app", Image: "app"}},
		},
	}
}

// CreatePod returns the pod as admitted.
func (s *Stack) CreatePod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	admitted, _, err := s.Admit(ctx, pod)
	return admitted, err
}

// Admit is CreatePod with the warnings that kubectl would print.
func (s *Stack) Admit(ctx context.Context, pod *corev1.Pod) (admitted *corev1.Pod, warnings []string, err error) {
	result := s.Client.CoreV1().RESTClient().Post().UseProtobufAsDefault().Namespace(pod.Namespace).Resource("pods").Body(pod).Do(ctx)
	for _, warning := range result.Warnings() {
		warnings = append(warnings, warning.Text)
	}
	admitted = &corev1.Pod{}
	return admitted, warnings, result.Into(admitted)
}

// DeletePod removes a pod at once. With a grace period it would stay, for want of a kubelet.
func (s *Stack) DeletePod(ctx context.Context, pod *corev1.Pod) error {
	return s.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
}

// PodToken returns a new token such as the kubelet projects into a wired pod.
func (s *Stack) PodToken(ctx context.Context, pod *corev1.Pod) (string, error) {
	return s.ProjectToken(ctx, pod, awsemu.PodIdentityAudience, 24*time.Hour)
}

// ProjectToken returns a new token bound to the pod. The API server's shortest lifetime is 10 minutes.
func (s *Stack) ProjectToken(ctx context.Context, pod *corev1.Pod, audience string, lifetime time.Duration) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: new(int64(lifetime.Seconds())),
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if audience != "" {
		request.Spec.Audiences = []string{audience}
	}
	reply, err := s.Client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return reply.Status.Token, nil
}

// Events returns the Events about a pod.
func (s *Stack) Events(ctx context.Context, pod *corev1.Pod) ([]corev1.Event, error) {
	list, err := s.Client.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod.Name})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Env returns the value of a variable in a container, or "".
func Env(c corev1.Container, name string) string {
	var value string
	for _, v := range c.Env {
		if v.Name == name {
			value = v.Value
		}
	}
	return value
}
