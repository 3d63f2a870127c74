// Package pods decides whether a token's pod still runs on this node.
package pods

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/report"
)

// grace is how long the token of a pod that the watch saw end is still served, while another pod of its
// service account runs here. The Mountpoint CSI driver shares one pod's token among them.
const grace = 5 * time.Minute

type object struct {
	Metadata struct {
		kube.Meta
		UID    string `json:"uid"`
		Labels struct {
			Wired string `json:"eks.amazonaws.com/pod-identity"`
		} `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		NodeName       string `json:"nodeName"`
		ServiceAccount string `json:"serviceAccountName"`
		HostNetwork    bool   `json:"hostNetwork"`
	} `json:"spec"`
	Status struct {
		Phase string `json:"phase"`
	} `json:"status"`
}

func (o object) Identity() kube.Meta { return o.Metadata.Meta }

// pod is false for one that has finished.
func (o *object) pod() (token.Pod, bool) {
	account := association.Account{Namespace: o.Metadata.Namespace, Name: o.Spec.ServiceAccount}
	return token.Pod{Account: account, Name: o.Metadata.Name, UID: o.Metadata.UID}, o.Status.Phase != "Succeeded" && o.Status.Phase != "Failed"
}

// watched is what the watch keeps of a pod.
type watched struct {
	token.Pod
	// starting means that it is wired and has yet to run.
	starting    bool
	hostNetwork bool
}

func (o *object) watched() (watched, bool) {
	pod, unfinished := o.pod()
	return watched{pod, o.Metadata.Labels.Wired != "" && o.Status.Phase == "Pending", o.Spec.HostNetwork}, unfinished
}

func key(pod token.Pod) kube.Key { return kube.Key{Namespace: pod.Account.Namespace, Name: pod.Name} }

// onNode selects the unfinished pods of a node.
func onNode(node string, more ...fields.Selector) kube.Query {
	return kube.Query{Resource: kube.Resource{Version: "v1", Plural: "pods"}, FieldSelector: fields.AndSelectors(append(more,
		fields.OneTermEqualSelector("spec.nodeName", node),
		fields.OneTermNotEqualSelector("status.phase", "Succeeded"),
		fields.OneTermNotEqualSelector("status.phase", "Failed"),
	)...).String()}
}

// Config describes a Checker.
type Config struct {
	Client *kube.Client
	Node   string
	Log    *slog.Logger
	// OnGone is called, with no lock held, when a pod has ended or is elsewhere. The reason is nil during its grace.
	OnGone func(token.Pod, *fault.Error)
}

// Checker watches the node's pods.
type Checker struct {
	config Config
	watch  *kube.Cache[watched]
	// started is signalled when a pod is starting.
	started chan struct{}
	toRead  chan token.Pod

	mu sync.Mutex
	// running follows the watch, and accounts counts its pods.
	running  map[kube.Key]token.Pod
	accounts map[association.Account]int
	ended    ended
	// unseen holds the pods that were checked and that the watch has not shown.
	unseen map[token.Pod]*unseen
}

// New returns a Checker that needs Run.
func New(config Config) *Checker {
	c := &Checker{
		config: config, started: make(chan struct{}, 1), toRead: make(chan token.Pod, 1024),
		running: map[kube.Key]token.Pod{}, accounts: map[association.Account]int{}, ended: newEnded(), unseen: map[token.Pod]*unseen{},
	}
	c.watch = kube.NewCache(kube.CacheConfig[object, watched]{
		Client: config.Client, Log: config.Log, Query: onNode(config.Node), Keep: (*object).watched, OnChange: c.changed,
	})
	return c
}

// Watch returns the pod watch, for its health.
func (c *Checker) Watch() kube.Watch { return c.watch }

// HostNetwork reports whether a pod is on the host network, and whether that is known.
func (c *Checker) HostNetwork(pod token.Pod) (on, known bool) {
	if seen, _ := c.watch.Get(key(pod)); seen.Pod == pod {
		return seen.hostNetwork, true
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	u := c.unseen[pod]
	return u != nil && u.place == hereOnHost, u != nil && (u.place == here || u.place == hereOnHost)
}

// Starting counts the wired pods that have yet to run.
func (c *Checker) Starting() (count int) {
	for _, pod := range c.watch.All {
		if pod.starting {
			count++
		}
	}
	return count
}

// Started signals its one reader when Starting may have grown.
func (c *Checker) Started() <-chan struct{} { return c.started }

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
		case pod := <-c.toRead:
			group.Go(func() { c.read(ctx, pod) })
		case <-prune.C:
			c.prune()
		}
	}
}

// Check refuses a pod that is gone or elsewhere. The pod must come from a verified token.
func (c *Checker) Check(ctx context.Context, pod token.Pod) *fault.Error {
	firstRead, refusal := c.check(pod)
	if firstRead == nil {
		return refusal
	}
	select {
	case <-firstRead:
	case <-ctx.Done():
		return fault.New(report.UpstreamUnavailable, pod.Account, "the request ended before its pod could be checked")
	}
	return c.Recheck(pod)
}

// Recheck is Check with no wait. What a read finds comes through OnGone.
func (c *Checker) Recheck(pod token.Pod) *fault.Error {
	_, refusal := c.check(pod)
	return refusal
}

// check answers from memory. For a pod that the watch has not shown, the channel closes after its first read.
func (c *Checker) check(pod token.Pod) (<-chan struct{}, *fault.Error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running[key(pod)] == pod {
		return nil, nil
	}
	switch found, inGrace := c.ended.find(pod); {
	case !found:
		return c.checkUnseen(pod)
	case inGrace && c.accounts[pod.Account] > 0:
		return nil, nil
	}
	return nil, fault.New(report.PodGone, pod.Account, "the pod was "+pod.Name)
}

func (c *Checker) changed(changed kube.Key) {
	c.mu.Lock()
	before, had := c.running[changed]
	now, presence := c.watch.Get(changed)
	pod := now.Pod
	if now.starting {
		pause.Wake(c.started)
	}
	if had {
		delete(c.running, changed)
		if c.accounts[before.Account]--; c.accounts[before.Account] == 0 {
			delete(c.accounts, before.Account)
		}
	}
	if presence == kube.Present {
		c.running[changed] = pod
		c.accounts[pod.Account]++
		c.forgetUnseen(pod)
	}
	left := had && before != pod && presence != kube.Unknown
	if left {
		c.ended.add(before, grace)
	}
	c.mu.Unlock()
	if left {
		c.config.OnGone(before, c.Recheck(before))
	}
}
