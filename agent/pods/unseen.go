package pods

import (
	"context"
	"maps"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

const (
	// readWait is how long a request waits for a read before the API server counts
	// as away. Most clients hang up after 1 s. The read goes on, for readTimeout.
	readWait    = 750 * time.Millisecond
	readTimeout = 10 * time.Second
	// readHolds is how long a read stands for a pod that the watch still has not shown.
	readHolds = 5 * time.Second
	// forgetAfter drops the record of a pod that nobody checks any more.
	forgetAfter = time.Minute
)

// place is where a read found a pod.
type place uint8

const (
	// unknown counts as here, so that pods are served while the API server is away.
	unknown place = iota
	here
	hereOnHost
	elsewhere
	gone
)

// unseen is a pod that the watch has not shown.
type unseen struct {
	place   place
	readAt  time.Time
	reading bool
	// release closes firstRead, when that read ends or has taken readWait.
	firstRead chan struct{}
	release   func()
}

// checkUnseen starts a read if one is due. The caller holds mu.
func (c *Checker) checkUnseen(pod token.Pod) (<-chan struct{}, *fault.Error) {
	u := c.unseen[pod]
	if u == nil {
		firstRead := make(chan struct{})
		u = &unseen{firstRead: firstRead, release: sync.OnceFunc(func() { close(firstRead) })}
		c.unseen[pod] = u
	}
	if !u.reading && time.Since(u.readAt) >= readHolds {
		select {
		case c.toRead <- pod:
			u.reading = true
			time.AfterFunc(readWait, u.release)
		default:
			return nil, fault.New(report.TooManyRequests, pod.Account, "too many pods are being read from the API server")
		}
	}
	if u.place == elsewhere {
		return nil, fault.New(report.WrongNode, pod.Account, "pod "+pod.Name+" is not on node "+c.config.Node)
	}
	return u.firstRead, nil
}

// forgetUnseen lets the pod's requests go on. The caller holds mu.
func (c *Checker) forgetUnseen(pod token.Pod) {
	if u := c.unseen[pod]; u != nil {
		u.release()
		delete(c.unseen, pod)
	}
}

func (c *Checker) read(ctx context.Context, pod token.Pod) {
	found := c.locate(ctx, pod)
	c.mu.Lock()
	// If the watch has shown the pod meanwhile, it delivers whatever follows.
	switch u := c.unseen[pod]; {
	case u == nil:
	case found == gone:
		// Nothing tells when it ended, so it gets no grace.
		c.ended.add(pod, 0)
		c.forgetUnseen(pod)
	default:
		if u.reading, u.readAt = false, time.Now(); found != unknown {
			u.place = found
		}
		u.release()
	}
	c.mu.Unlock()
	if refusal := c.Recheck(pod); refusal != nil && !refusal.Temporary() {
		c.config.OnGone(pod, refusal)
	}
}

func (c *Checker) locate(ctx context.Context, pod token.Pod) place {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	query := onNode(c.config.Node, fields.OneTermEqualSelector("metadata.name", pod.Name))
	query.Namespace = pod.Account.Namespace
	found, err := kube.Get[object](ctx, c.config.Client, query.Resource, key(pod))
	switch {
	case apierrors.IsForbidden(err):
		// A node is forbidden to get a pod that is not its own, even one that does not exist. It may list its own.
		found = &object{}
		if kube.List(ctx, c.config.Client, query, func(listed *object) { found = listed }) != nil {
			return unknown
		}
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return gone
	case err != nil:
		return unknown
	}
	if stored, unfinished := found.pod(); stored.UID != pod.UID || !unfinished {
		return gone
	}
	if found.Spec.NodeName != c.config.Node {
		return elsewhere
	}
	if found.Spec.HostNetwork {
		return hereOnHost
	}
	return here
}

func (c *Checker) prune() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.unseen, func(_ token.Pod, u *unseen) bool { return !u.reading && time.Since(u.readAt) > forgetAfter })
}
