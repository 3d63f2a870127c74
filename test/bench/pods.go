package main

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podcreds.io/podcreds/test/stack"
)

// container is like one of a usual service, with probes, resources and variables.
func container(name string, variables int) corev1.Container {
	probe := &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/healthz", Port: intstr.FromInt32(8080)}}}
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m"), corev1.ResourceMemory: resource.MustParse("256Mi")}
	c := corev1.Container{
		Name: name, Image: "registry.example/team/" + name + ":1.42.0", Args: []string{"--config=/etc/app/config.yaml", "--log-format=json"},
		LivenessProbe: probe, ReadinessProbe: probe, Resources: corev1.ResourceRequirements{Requests: size, Limits: size},
		SecurityContext: &corev1.SecurityContext{RunAsNonRoot: new(true), AllowPrivilegeEscalation: new(false)},
		VolumeMounts:    []corev1.VolumeMount{{Name: "config", MountPath: "/etc/app"}},
	}
	for i := range variables {
		variable := corev1.EnvVar{Name: fmt.Sprint("SERVICE_SETTING_", i), Value: "https://" + strings.Repeat("svc.", i%9) + "internal.example"}
		if i%5 == 4 {
			variable.Value, variable.ValueFrom = "", &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}, Key: fmt.Sprint("key-", i),
			}}
		}
		c.Env = append(c.Env, variable)
	}
	return c
}

// realisticPod has an init container, an application and a sidecar.
func realisticPod(namespace, name, account string) *corev1.Pod {
	pod := stack.NewPod(namespace, name, account)
	pod.Labels = map[string]string{"app.kubernetes.io/name": account, "app.kubernetes.io/version": "1.42.0", "pod-template-hash": "6d5f7c9b8d"}
	pod.Annotations = map[string]string{"prometheus.io/scrape": "true", "checksum/config": strings.Repeat("9f", 32)}
	pod.Spec.InitContainers = []corev1.Container{{Name: "migrate", Image: "registry.example/team/migrate:1.42.0"}}
	pod.Spec.Containers = []corev1.Container{container("app", 15), container("proxy", 5)}
	pod.Spec.Volumes = []corev1.Volume{{Name: "config", VolumeSource: corev1.VolumeSource{
		ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "config"}},
	}}}
	return pod
}

// bigPod has so many containers with so many variables each.
func bigPod(namespace, account string, containers, variables int) *corev1.Pod {
	pod := realisticPod(namespace, "big", account)
	pod.Spec.Containers = nil
	for i := range containers {
		pod.Spec.Containers = append(pod.Spec.Containers, container(fmt.Sprint("part-", i), variables))
	}
	return pod
}
