package repair

import (
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

type nodeObject struct {
	Metadata kube.Meta `json:"metadata"`
	Spec     struct {
		Taints []taint `json:"taints"`
	} `json:"spec"`
}

type taint struct {
	Key string `json:"key"`
}

func (o nodeObject) Identity() kube.Meta { return o.Metadata }

// newTaintedNodes keeps the position of the start-up taint on each node that has it.
func newTaintedNodes(config Config) *kube.Cache[int] {
	return kube.NewCache(kube.CacheConfig[nodeObject, int]{
		Client: config.Client, Log: config.Log,
		Query: kube.Query{Resource: kube.Resource{Version: "v1", Plural: "nodes"}},
		Keep: func(o *nodeObject) (int, bool) {
			index := slices.Index(o.Spec.Taints, taint{wiring.AgentNotReadyTaint})
			return index, index >= 0
		},
	})
}

// untaint opens the nodes that have a Ready agent. The patch tests the position
// first, so it cannot remove a taint of someone else's that has moved there.
func (t *term) untaint(ctx context.Context, served map[string]bool) {
	for key, index := range maps.Collect(t.nodes.All) {
		if !served[key.Name] {
			continue
		}
		patch := fmt.Appendf(nil, `[{"op":"test","path":"/spec/taints/%[1]d/key","value":%[2]q},{"op":"remove","path":"/spec/taints/%[1]d"}]`,
			index, wiring.AgentNotReadyTaint)
		_, err := t.config.Clientset.CoreV1().Nodes().Patch(ctx, key.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		switch {
		case err == nil:
			t.config.Log.InfoContext(ctx, "removed the start-up taint", "node", key.Name)
		case !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err):
			t.warn(ctx, "remove the start-up taint", key, err)
		}
	}
}
