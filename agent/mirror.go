package agent

import (
	"context"
	"encoding/json"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/pods"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

const (
	// currentFor is three times the longest gap between the listings of a mirror at rest.
	currentFor = 3 * time.Minute
	// leaseHolds keeps a node to one read of the Lease in this time, and only while EKS Auth fails.
	leaseHolds = 10 * time.Second
)

type lease struct {
	Metadata struct {
		kube.Meta
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
}

func (l lease) Identity() kube.Meta { return l.Metadata.Meta }

// associations adds to the watcher what the webhook's leader says about the mirror.
type associations struct {
	*association.Watcher
	pods      *pods.Checker
	client    *kube.Client
	namespace string
	now       func() time.Time

	// mu is held during a read, so that one serves all who wait.
	mu               sync.Mutex
	readAt, listedAt time.Time
}

// Get leaves the Declared association unknown where it hangs on the network of a pod that has not been seen.
func (a *associations) Get(pod token.Pod) association.Set {
	hostNetwork, known := a.pods.HostNetwork(pod)
	set := a.Watcher.Get(pod.Account, hostNetwork)
	if !known && set.Declared != a.Watcher.Get(pod.Account, true).Declared {
		set.Declared, set.DeclaredKnown = association.Association{}, false
	}
	return set
}

// MirrorCurrent is false for a mirror that has stopped or lacks its IAM role, however empty it looks.
func (a *associations) MirrorCurrent(ctx context.Context) bool {
	if a.namespace == "" || a.Mirrored().Stale() > 0 {
		return false
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.readAt) >= leaseHolds {
		var leader struct {
			Mirror struct {
				ListedAt time.Time `json:"listedAt"`
			} `json:"mirror"`
		}
		leases := kube.Resource{Group: "coordination.k8s.io", Version: "v1", Plural: "leases"}
		found, err := kube.Get[lease](ctx, a.client, leases, kube.Key{Namespace: a.namespace, Name: report.LeaderLease})
		if err == nil && json.Unmarshal([]byte(found.Metadata.Annotations[report.LeaderAnnotation]), &leader) == nil {
			a.listedAt = leader.Mirror.ListedAt
		}
		a.readAt = time.Now()
	}
	return a.now().Sub(a.listedAt).Abs() < currentFor
}
