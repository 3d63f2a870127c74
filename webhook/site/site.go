// Package site reads what decides whether a container that podcreds adds to a
// pod could run: the namespace's LimitRanges, and the nodes that the pod selects.
//
// Few pods need this, and a LimitRange counts from the moment that it exists, so nothing is cached.
package site

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

const (
	// maxQueries bounds the reads for a pod with many affinity terms.
	maxQueries = 4
	// extraTime is left even if the look-ups have taken all of theirs.
	extraTime = 500 * time.Millisecond
)

// Reader is safe for concurrent use.
type Reader struct {
	Client *kube.Client
	// LookupTimeout is the time that the look-ups of one review share.
	LookupTimeout time.Duration
	Log           *slog.Logger
}

// Read leaves unknown what it cannot find out in time.
func (r Reader) Read(ctx context.Context, pod *wiring.Pod, arrived time.Time) (site wiring.Site) {
	ctx, cancel := context.WithDeadline(ctx, arrived.Add(r.LookupTimeout+extraTime))
	defer cancel()
	var reads sync.WaitGroup
	reads.Go(func() { site.Windows = r.selectsWindows(ctx, pod) })
	site.Minimum, site.Known = r.minimum(ctx, pod.Namespace)
	reads.Wait()
	return site
}

type limitRange struct {
	Spec struct {
		Limits []struct {
			Type string            `json:"type"`
			Min  map[string]string `json:"min"`
		} `json:"limits"`
	} `json:"spec"`
}

func (limitRange) Identity() kube.Meta { return kube.Meta{} }

func (r Reader) minimum(ctx context.Context, namespace string) (least wiring.Resources, known bool) {
	query := kube.Query{Resource: kube.Resource{Version: "v1", Plural: "limitranges"}, Namespace: namespace}
	known = namespace != "" && r.succeeded(kube.List(ctx, r.Client, query, func(o *limitRange) {
		for _, limit := range o.Spec.Limits {
			if limit.Type == "Container" {
				least.Raise(limit.Min)
			}
		}
	}))
	return least, known
}

// selectsWindows reports whether one of the pod's choices of node matches Windows nodes and no others.
func (r Reader) selectsWindows(ctx context.Context, pod *wiring.Pod) bool {
	queries := pod.Nodes.Queries()
	for _, q := range queries[:min(len(queries), maxQueries)] {
		if r.anyNode(ctx, q, "kubernetes.io/os=windows") && !r.anyNode(ctx, q, "kubernetes.io/os!=windows") {
			return true
		}
	}
	return false
}

func (r Reader) anyNode(ctx context.Context, q wiring.NodeQuery, os string) bool {
	query := kube.Query{Resource: kube.Resource{Version: "v1", Plural: "nodes"}, LabelSelector: strings.TrimPrefix(q.Labels+","+os, ",")}
	if q.Name != "" {
		query.FieldSelector = fields.OneTermEqualSelector("metadata.name", q.Name).String()
	}
	found, err := kube.Exists(ctx, r.Client, query)
	return r.succeeded(err) && found
}

func (r Reader) succeeded(err error) bool {
	if err != nil {
		r.Log.Debug("cannot read where a pod would run", "error", err)
	}
	return err == nil
}
