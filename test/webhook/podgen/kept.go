package podgen

import (
	"maps"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
)

// Lost returns a diff of whatever the user wrote and admission changed, or "".
// Admission may append to lists, add keys, put the start gate first, and let
// NO_PROXY grow.
func Lost(written, admitted *corev1.Pod) string {
	got := admitted.DeepCopy()
	added := func(before map[string]string) func(string, string) bool {
		return func(key, _ string) bool { _, had := before[key]; return !had }
	}
	maps.DeleteFunc(got.Labels, added(written.Labels))
	maps.DeleteFunc(got.Annotations, added(written.Annotations))
	got.Spec.Volumes = head(got.Spec.Volumes, len(written.Spec.Volumes))
	if len(got.Spec.InitContainers) > 0 && got.Spec.InitContainers[0].Name == "podcreds-wait" {
		got.Spec.InitContainers = got.Spec.InitContainers[1:]
	}
	trim(written.Spec.InitContainers, got.Spec.InitContainers)
	trim(written.Spec.Containers, got.Spec.Containers)
	return cmp.Diff(written.Spec, got.Spec, cmpopts.EquateEmpty()) +
		cmp.Diff(written.Labels, got.Labels, cmpopts.EquateEmpty()) +
		cmp.Diff(written.Annotations, got.Annotations, cmpopts.EquateEmpty())
}

func head[T any](list []T, n int) []T { return list[:min(n, len(list))] }

func trim(written, got []corev1.Container) {
	for i, before := range head(written, len(got)) {
		c := &got[i]
		c.VolumeMounts = head(c.VolumeMounts, len(before.VolumeMounts))
		// A second definition hides the user's unless it refers to it, so it stays in the diff.
		hides := slices.ContainsFunc(c.Env[min(len(c.Env), len(before.Env)):], func(v corev1.EnvVar) bool {
			return !strings.HasPrefix(v.Value, "$("+v.Name+"),") &&
				slices.ContainsFunc(before.Env, func(own corev1.EnvVar) bool { return own.Name == v.Name })
		})
		if hides {
			continue
		}
		c.Env = head(c.Env, len(before.Env))
		for j, v := range c.Env {
			if own := before.Env[j].Value; strings.EqualFold(v.Name, "NO_PROXY") && (own == "" || strings.HasPrefix(v.Value, own+",")) {
				c.Env[j].Value = own
			}
		}
	}
}
