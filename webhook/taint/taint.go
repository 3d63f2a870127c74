// Package taint removes the start-up taint from each node whose agent is Ready. Only the leader runs it.
package taint

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/watches"
)

const (
	callTimeout = 10 * time.Second
	retryAfter  = 5 * time.Second
)

// Run works until ctx ends.
func Run(ctx context.Context, client *kube.Client, w *watches.Watches, log *slog.Logger) {
	wake := make(chan struct{}, 1)
	pods, nodes := w.PodChanges.Subscribe(ctx, wake), w.NodeChanges.Subscribe(ctx, wake)
	for unfinished := true; w.Await(ctx); {
		due := unfinished || len(nodes.Take()) > 0
		for key := range pods.Take() {
			pod, presence := w.Pods.Get(key)
			due = due || presence == kube.Present && isReadyAgent(pod)
		}
		again := pause.Forever
		if unfinished = due && !openNodes(ctx, client, w, log); unfinished {
			again = retryAfter
		}
		if !pause.For(ctx, again, wake) {
			return
		}
	}
}

func isReadyAgent(pod watches.Pod) bool {
	return pod.Ready && !pod.Terminating && pod.Template.Value().IsAgent
}

// openNodes reports whether nothing is left to try again.
func openNodes(ctx context.Context, client *kube.Client, w *watches.Watches, log *slog.Logger) (finished bool) {
	tainted := maps.Collect(w.Nodes.All)
	maps.DeleteFunc(tainted, func(_ kube.Key, node watches.Node) bool { return node.Taint == "" })
	if len(tainted) == 0 {
		return true
	}
	// With the watch down, an agent that looks Ready may not be.
	if w.Pods.Stale() > 0 {
		return false
	}
	served := map[kube.Key]watches.Node{}
	for _, pod := range w.Pods.All {
		key := kube.Key{Name: pod.Node.Value()}
		if node, ok := tainted[key]; ok && isReadyAgent(pod) {
			served[key] = node
		}
	}
	for key, node := range served {
		switch err := remove(ctx, client, kube.Target{Resource: w.Nodes.Resource(), Key: key}, node); {
		case err == nil:
			log.InfoContext(ctx, "removed the start-up taint", "node", key.Name)
		case ctx.Err() != nil:
			return false
		case !apierrors.IsInvalid(err) && !apierrors.IsNotFound(err):
			log.WarnContext(ctx, "cannot remove the start-up taint; retrying", "node", key.Name, "error", err)
			pause.For(ctx, retryAfter, nil)
			return false
		}
	}
	return true
}

// remove tests the position first, so it cannot remove a taint of someone else's that has moved there.
func remove(ctx context.Context, client *kube.Client, target kube.Target, node watches.Node) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/spec/taints/%[1]d/key","value":%[2]q},{"op":"remove","path":"/spec/taints/%[1]d"}]`,
		node.TaintAt, node.Taint)
	return kube.Patch(ctx, client, target, types.JSONPatchType, json.RawMessage(patch))
}
