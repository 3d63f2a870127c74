// Package podgen makes valid pods from a seed, full of what wiring must cope
// with, and says whether an admitted pod kept all that its user wrote.
package podgen

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	agentDir = "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"
	irsaDir  = "/var/run/secrets/eks.amazonaws.com/serviceaccount"
)

type source struct{ *rand.Rand }

func (s source) oneIn(n int) bool { return s.IntN(n) == 0 }

func pick[T any](s source, choices ...T) T { return choices[s.IntN(len(choices))] }

// Pod returns the same pod for the same seed. It has no namespace or account.
func Pod(seed uint64) *corev1.Pod {
	s := source{rand.New(rand.NewPCG(seed, 0))}
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod-", seed)},
	}
	pod.Labels = s.some(map[string][]string{"app": {"web"}, "podcreds.io/late-binding": {"true", "false", "True", "maybe"}})
	pod.Annotations = s.some(map[string][]string{
		"example.com/note":                   {`"quoted" ~/ $(HOME) <b>`},
		"eks.amazonaws.com/skip-containers":  {"c0", "i0,c1", " c1 , late "},
		"eks.amazonaws.com/token-expiration": {"3600", "1", "99999999999", "soon"},
		"podcreds.io/wait":                   {"60s", " 2M ", "0", "never"},
		"podcreds.io/inject-region":          {"false"},
	})
	if s.oneIn(3) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, "podcreds.io/wait", "30")
	}
	pod.Spec.HostNetwork = s.oneIn(8)
	if s.oneIn(10) {
		pod.Spec.NodeSelector = map[string]string{"kubernetes.io/os": "windows"}
	}
	for _, name := range []string{"data", "eks-pod-identity-token", "eks-pod-identity-token-podcreds", "aws-iam-token"} {
		if s.oneIn(4) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, s.volume(name))
		}
	}
	for i := range s.IntN(3) {
		c := s.container(fmt.Sprint("i", i), pod.Spec.Volumes)
		if s.oneIn(2) {
			c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
			c.Name = pick(s, c.Name, []string{"istio-proxy", "linkerd-proxy"}[i])
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, c)
	}
	for i := range 1 + s.IntN(3) {
		c := s.container(fmt.Sprint("c", i), pod.Spec.Volumes)
		if s.oneIn(3) {
			c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{GRPC: &corev1.GRPCAction{Port: 9000}}}
		}
		pod.Spec.Containers = append(pod.Spec.Containers, c)
	}
	s.constrain(pod)
	return pod
}

// constrain gives all containers the same kind of resources and security, as policies demand.
func (s source) constrain(pod *corev1.Pod) {
	sizing, restricted, user := s.IntN(6), !s.oneIn(3), pick[int64](s, 1000, 1000500000)
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			if sizing < 5 {
				list[i].Resources = s.resources(sizing)
			} else {
				list[i].Resources = s.resources(s.IntN(5))
			}
			if restricted {
				list[i].SecurityContext = Restricted(user)
			}
		}
	}
	if s.oneIn(8) {
		pod.Spec.Resources = &corev1.ResourceRequirements{Limits: corev1.ResourceList{"cpu": resource.MustParse("10"), "memory": resource.MustParse("20Gi")}}
	}
}

func (s source) resources(sizing int) corev1.ResourceRequirements {
	size := pick(s, [2]string{"5m", "4Mi"}, [2]string{"20m", "24Mi"}, [2]string{"250m", "128Mi"}, [2]string{"250m", "128Mi"}, [2]string{"2", "4Gi"})
	requests := corev1.ResourceList{"cpu": resource.MustParse(size[0]), "memory": resource.MustParse(size[1])}
	if s.oneIn(4) {
		requests["ephemeral-storage"] = resource.MustParse(pick(s, "1Mi", "1Gi"))
	}
	doubled := corev1.ResourceList{}
	for name, amount := range requests {
		amount.Mul(2)
		doubled[name] = amount
	}
	return []corev1.ResourceRequirements{
		{},
		{Requests: requests},
		{Requests: requests, Limits: requests},
		{Requests: requests, Limits: doubled},
		{Requests: requests, Limits: corev1.ResourceList{"memory": doubled["memory"]}},
	}[sizing]
}

func (s source) some(choices map[string][]string) map[string]string {
	var chosen map[string]string
	for _, key := range slices.Sorted(maps.Keys(choices)) {
		if s.oneIn(4) {
			if chosen == nil {
				chosen = map[string]string{}
			}
			chosen[key] = pick(s, choices[key]...)
		}
	}
	return chosen
}

func (s source) volume(name string) corev1.Volume {
	if s.oneIn(3) {
		return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}
	}
	token := &corev1.ServiceAccountTokenProjection{
		Audience: pick(s, "pods.eks.amazonaws.com", "pods.eks.amazonaws.com", "sts.amazonaws.com", "vault"),
		Path:     pick(s, "eks-pod-identity-token", "token"),
	}
	projected := &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{{ServiceAccountToken: token}}}
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: projected}}
}

func (s source) container(name string, volumes []corev1.Volume) corev1.Container {
	c := corev1.Container{Name: name, Image: "app"}
	variables := []corev1.EnvVar{
		{Name: "GREETING", Value: "$(USER) says \"hi\"\n"},
		{Name: "QUEUE", Value: "sqs.$(AWS_REGION).amazonaws.com"},
		{Name: "AWS_CONTAINER_CREDENTIALS_FULL_URI", Value: pick(s, "http://169.254.170.23:8080/v1/credentials", "https://own.example/", "")},
		{Name: "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", Value: pick(s, agentDir+"/eks-pod-identity-token", "/own/token")},
		{Name: "AWS_ROLE_ARN", Value: "arn:aws:iam::111122223333:role/own"},
		{Name: "AWS_WEB_IDENTITY_TOKEN_FILE", Value: irsaDir + "/token"},
		{Name: pick(s, "AWS_REGION", "AWS_DEFAULT_REGION"), Value: "eu-north-1"},
		{Name: "AWS_STS_REGIONAL_ENDPOINTS", Value: "legacy"},
		{Name: pick(s, "HTTP_PROXY", "http_proxy"), Value: "http://proxy.example:3128"},
		{Name: "NO_PROXY", Value: pick(s, ".svc,10.0.0.0/8", "*", "")},
		{Name: "no_proxy", Value: "localhost"},
	}
	for _, i := range s.Perm(len(variables)) {
		if v := variables[i]; s.oneIn(5) {
			if s.oneIn(6) {
				v.Value, v.ValueFrom = "", &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.name"}}
			}
			c.Env = append(c.Env, v)
		}
	}
	// Entries just like those that podcreds adds.
	if s.oneIn(6) {
		c.Env = append(c.Env, corev1.EnvVar{Name: "AWS_DEFAULT_REGION", Value: "sa-east-1"}, corev1.EnvVar{Name: "AWS_REGION", Value: "sa-east-1"})
	}
	if s.oneIn(8) {
		c.Env = append(c.Env, variables[4:6]...)
	}
	if s.oneIn(5) {
		c.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "env"}}}}
	}
	above := pick(s, "/var/run/secrets", "/run/secrets/", "var/run", "/var//run/../run/secrets", "/var", agentDir+"/inside")
	for _, dir := range []string{"/own", agentDir, agentDir + "-podcreds", agentDir + "/eks-pod-identity-token", irsaDir, above} {
		if len(volumes) > 0 && s.oneIn(5) {
			c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{
				Name: pick(s, volumes...).Name, MountPath: dir, SubPath: pick(s, "", "", "", "token"),
			})
		}
	}
	return c
}

// Restricted returns a context that passes restricted Pod Security.
func Restricted(user int64) *corev1.SecurityContext {
	return &corev1.SecurityContext{
		RunAsUser: &user, RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false),
		Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
	}
}
