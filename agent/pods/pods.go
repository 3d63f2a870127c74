// Package pods decides whether a token's pod still runs on this node.
package pods

import (
	"context"
	"log/slog"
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
	// readHolds is how long a read stands for a pod that the watch still has not seen.
	readHolds = 5 * time.Second
	// forgetAfter drops the record of a pod that nobody checks any more.
	forgetAfter = time.Minute
)

type object struct {
	Metadata struct {
		kube.Meta
		UID string `json:"uid"`
	} `json:"metadata"`
	Spec struct {
		NodeName string `json:"nodeName"`
	} `json:"spec"`
	Status struct {
		Phase string `json:"phase"`
	} `json:"status"`
}

func (o object) Identity() kube.Meta { return o.Metadata.Meta }

func resource() kube.Resource { return kube.Resource{Version: "v1", Plural: "pods"} }

// Config describes a Checker.
type Config struct {
	Client *kube.Client
	Node   string
	Log    *slog.Logger
	// OnGone is called, with no lock held, when a pod that was checked turns out to be gone or elsewhere.
	OnGone func(token.Pod, *fault.Error)
}

// record is what is known about a pod that has been checked.
type record struct {
	// watched is set once the watch has held the pod. Its leaving the watch then means that it is gone.
	watched bool
	// elsewhere is set if the last read found it on another node, or on none.
	elsewhere bool
	// first is closed when the first read ends or has taken readWait.
	first   chan struct{}
	readAt  time.Time
	reading bool
}

// Checker watches the node's pods.
type Checker struct {
	config Config
	// watch maps each unfinished pod on the node to its UID.
	watch *kube.Cache[string]
	reads chan token.Pod

	mu      sync.Mutex
	records map[token.Pod]*record
	gone    goneSet
}

// New returns a Checker that needs Run.
func New(config Config) *Checker {
	c := &Checker{config: config, records: map[token.Pod]*record{}, reads: make(chan token.Pod, 1024)}
	c.watch = kube.NewCache(kube.CacheConfig[object, string]{
		Client: config.Client, Log: config.Log,
		Query: kube.Query{Resource: resource(), MetadataOnly: true, FieldSelector: fields.AndSelectors(
			fields.OneTermEqualSelector("spec.nodeName", config.Node),
			fields.OneTermNotEqualSelector("status.phase", "Succeeded"),
			fields.OneTermNotEqualSelector("status.phase", "Failed"),
		).String()},
		Keep:     func(pod *object) (string, bool) { return pod.Metadata.UID, true },
		OnChange: c.changed,
	})
	return c
}

// Watch returns the pod watch, for its health.
func (c *Checker) Watch() *kube.Cache[string] { return c.watch }

// Run watches and reads pods until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() { c.watch.Run(ctx) })
	prune := time.NewTicker(forgetAfter)
	defer prune.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case pod := <-c.reads:
			group.Go(func() { c.read(ctx, pod) })
		case <-prune.C:
			c.prune()
		}
	}
}

func key(pod token.Pod) kube.Key { return kube.Key{Namespace: pod.Account.Namespace, Name: pod.Name} }

func (c *Checker) inWatch(pod token.Pod) bool {
	uid, _ := c.watch.Get(key(pod))
	return uid == pod.UID
}

// Check refuses a pod that is gone or elsewhere. The pod must come from a verified token.
func (c *Checker) Check(ctx context.Context, pod token.Pod) *fault.Error {
	first, refusal := c.check(pod)
	if first == nil {
		return refusal
	}
	select {
	case <-first:
	case <-ctx.Done():
		return fault.New(report.UpstreamUnavailable, "the request ended before its pod could be checked")
	}
	_, refusal = c.check(pod)
	return refusal
}

// Recheck is Check with no wait. What a read finds comes through OnGone.
func (c *Checker) Recheck(pod token.Pod) *fault.Error {
	_, refusal := c.check(pod)
	return refusal
}

// check answers from memory, and starts a read if one is due. The channel is non-nil for a pod that was read.
func (c *Checker) check(pod token.Pod) (<-chan struct{}, *fault.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.records[pod]
	if r == nil {
		if c.gone.has(pod) {
			return nil, goneFault(pod)
		}
		r = &record{}
		c.records[pod] = r
	}
	if c.inWatch(pod) {
		r.watched = true
		return nil, nil
	}
	if r.watched {
		return nil, goneFault(pod)
	}
	if !r.reading && time.Since(r.readAt) >= readHolds {
		select {
		case c.reads <- pod:
			r.reading = true
			if r.first == nil {
				r.first = make(chan struct{})
			}
		default:
			return nil, fault.New(report.TooManyRequests, "too many pods are being read from the API server; try again")
		}
	}
	if r.elsewhere {
		return nil, c.elsewhereFault(pod)
	}
	return r.first, nil
}

func (c *Checker) read(ctx context.Context, pod token.Pod) {
	release := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if r := c.records[pod]; r != nil {
			r.release()
		}
	}
	slow := time.AfterFunc(readWait, release)
	defer slow.Stop()
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	found, err := kube.Get[object](ctx, c.config.Client, resource(), key(pod))
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) ||
		err == nil && (found.Metadata.UID != pod.UID || found.Status.Phase == "Succeeded" || found.Status.Phase == "Failed") {
		c.markGone(pod)
		return
	}
	elsewhere := err == nil && found.Spec.NodeName != c.config.Node
	c.mu.Lock()
	if r := c.records[pod]; r != nil {
		r.reading, r.readAt = false, time.Now()
		if err == nil {
			r.elsewhere = elsewhere
		}
		r.release()
	}
	c.mu.Unlock()
	if elsewhere {
		c.config.OnGone(pod, c.elsewhereFault(pod))
	}
}

// release lets the requests that wait for the first read go on. The caller holds mu.
func (r *record) release() {
	if r.first == nil {
		return
	}
	select {
	case <-r.first:
	default:
		close(r.first)
	}
}

func (c *Checker) changed(changed kube.Key) {
	var left []token.Pod
	c.mu.Lock()
	for pod, r := range c.records {
		switch {
		case key(pod) != changed:
		case c.inWatch(pod):
			r.watched = true
			r.release()
		case r.watched:
			left = append(left, pod)
		}
	}
	c.mu.Unlock()
	for _, pod := range left {
		c.markGone(pod)
	}
}

func (c *Checker) markGone(pod token.Pod) {
	c.mu.Lock()
	if r := c.records[pod]; r != nil {
		r.release()
		delete(c.records, pod)
	}
	c.gone.add(pod)
	c.mu.Unlock()
	c.config.OnGone(pod, goneFault(pod))
}

func (c *Checker) prune() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for pod, r := range c.records {
		if !r.watched && !r.reading && time.Since(r.readAt) > forgetAfter {
			delete(c.records, pod)
		}
	}
}

func goneFault(pod token.Pod) *fault.Error {
	return fault.New(report.PodGone, "the token of service account "+pod.Account.String()+" belongs to pod "+pod.Name+
		", which has finished or been deleted. A token works only while its pod runs")
}

func (c *Checker) elsewhereFault(pod token.Pod) *fault.Error {
	return fault.New(report.WrongNode, "the token of service account "+pod.Account.String()+" belongs to pod "+pod.Name+
		", which is not on node "+c.config.Node+". A pod must ask the agent on its own node")
}
