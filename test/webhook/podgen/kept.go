package podgen

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
)

func isAdded(c corev1.Container) bool { return strings.HasPrefix(c.Name, "podcreds-") }

// Lost returns a diff of whatever the user wrote and admission changed, or "".
// Admission may add keys, mounts, volumes, init containers and variables, and let NO_PROXY grow.
func Lost(written, admitted *corev1.Pod) string {
	got := admitted.DeepCopy()
	added := func(before map[string]string) func(string, string) bool {
		return func(key, _ string) bool { _, had := before[key]; return !had }
	}
	maps.DeleteFunc(got.Labels, added(written.Labels))
	maps.DeleteFunc(got.Annotations, added(written.Annotations))
	got.Spec.Volumes = head(got.Spec.Volumes, len(written.Spec.Volumes))
	got.Spec.InitContainers = slices.DeleteFunc(got.Spec.InitContainers, isAdded)
	trim(written.Spec.InitContainers, got.Spec.InitContainers)
	trim(written.Spec.Containers, got.Spec.Containers)
	if equality.Semantic.DeepEqual(written, got) {
		return ""
	}
	return cmp.Diff(written.Spec, got.Spec, cmpopts.EquateEmpty()) +
		cmp.Diff(written.Labels, got.Labels, cmpopts.EquateEmpty()) +
		cmp.Diff(written.Annotations, got.Annotations, cmpopts.EquateEmpty())
}

func head[T any](list []T, n int) []T { return list[:min(n, len(list))] }

func trim(written, got []corev1.Container) {
	for i, before := range head(written, len(got)) {
		c := &got[i]
		c.VolumeMounts = head(c.VolumeMounts, len(before.VolumeMounts))
		// A second definition hides the user's unless it builds on it, so it stays in the diff.
		c.Env = slices.DeleteFunc(c.Env, func(v corev1.EnvVar) bool {
			own := slices.IndexFunc(before.Env, func(own corev1.EnvVar) bool { return own.Name == v.Name })
			empty := own >= 0 && before.Env[own] == corev1.EnvVar{Name: v.Name}
			return own < 0 || strings.EqualFold(v.Name, "NO_PROXY") && (strings.HasPrefix(v.Value, "$("+v.Name+"),") || empty && v.Value != "")
		})
	}
}

// Grown says how admission changed what the pod counts for in a quota or on a node, or "".
func Grown(written, admitted *corev1.Pod) string {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		for kind, of := range map[string]func(corev1.Container) resource.Quantity{
			"request": func(c corev1.Container) resource.Quantity { return c.Resources.Requests[name] },
			"limit":   func(c corev1.Container) resource.Quantity { return c.Resources.Limits[name] },
		} {
			if before, after := size(written, of), size(admitted, of); before != after {
				return fmt.Sprintf("the %s of %s went from %d to %d thousandths", kind, name, before, after)
			}
		}
	}
	return ""
}

// size is the most that the pod's containers take at one time.
func size(pod *corev1.Pod, of func(corev1.Container) resource.Quantity) (peak int64) {
	var running int64
	for i, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		amount := new(of(c)).MilliValue()
		if peak = max(peak, running+amount); c.RestartPolicy != nil || i >= len(pod.Spec.InitContainers) {
			running += amount
		}
	}
	return peak
}

// Resolve returns where a mount path leads in an image whose /var/run is a link to /run.
func Resolve(mountPath string) string {
	return strings.Replace(path.Join("/", mountPath), "/var/run", "/run", 1)
}

var reference = regexp.MustCompile(`\$\$|\$\(\w+\)`)

// Environment returns a container's variables as the kubelet makes them. Objects
// holds the data of ConfigMaps and Secrets by name.
func Environment(c corev1.Container, objects map[string]map[string]string) map[string]string {
	env := map[string]string{}
	for _, source := range c.EnvFrom {
		var name string
		if source.ConfigMapRef != nil {
			name = source.ConfigMapRef.Name
		} else {
			name = source.SecretRef.Name
		}
		for key, value := range objects[name] {
			env[source.Prefix+key] = value
		}
	}
	for _, v := range c.Env {
		value, found := reference.ReplaceAllStringFunc(v.Value, func(text string) string {
			if value, defined := env[strings.Trim(text, "$()")]; defined {
				return value
			}
			return strings.Replace(text, "$$", "$", 1)
		}), true
		if from := v.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
			value, found = objects[from.ConfigMapKeyRef.Name][from.ConfigMapKeyRef.Key]
		} else if from != nil && from.SecretKeyRef != nil {
			value, found = objects[from.SecretKeyRef.Name][from.SecretKeyRef.Key]
		}
		if found {
			env[v.Name] = value
		}
	}
	return env
}
