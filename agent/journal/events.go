package journal

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/report"
)

const (
	longestMessage = 1024
	// longestPrefix leaves room for the time stamp in an Event's name.
	longestPrefix = 200
	// maxUnwritten is about 2 MiB. Past it the oldest goes; the audit line has the same facts.
	maxUnwritten = 1024
	writeTimeout = 10 * time.Second
	retryAfter   = 5 * time.Second
)

// enqueue replaces the pod's unwritten Event, if any, which is no longer true. The caller holds mu.
func (j *Journal) enqueue(pod token.Pod, kind, reason string, facts report.Facts, message string) {
	if j.client == nil {
		return
	}
	if old := j.unwritten[pod]; old != nil && old.Reason != reason {
		delete(j.reported[pod], report.Cause(old.Reason))
	}
	if len(j.unwritten) >= maxUnwritten {
		oldest, _ := j.first(time.Time.Before)
		delete(j.unwritten, oldest)
	}
	now := time.Now()
	prefix := strings.TrimRight(pod.Name[:min(len(pod.Name), longestPrefix)], ".-")
	event := kube.NewPodEvent(fmt.Sprintf("%s.%x", prefix, now.UnixNano()), report.AgentComponent, kube.Key{Namespace: pod.Account.Namespace, Name: pod.Name}, pod.UID, now)
	event.Type, event.Reason, event.Message = kind, reason, message[:min(len(message), longestMessage)]
	event.Source.Host, event.Metadata.Annotations, event.LastTimestamp = j.node, facts.Annotations(), now
	j.unwritten[pod] = &event
	pause.Wake(j.queued)
}

// Run writes Events until ctx ends. Its pace keeps an AWS outage, which every
// node notices at once, from becoming a burst of writes.
func (j *Journal) Run(ctx context.Context) {
	pace := rate.NewLimiter(1, 25)
	for pause.For(ctx, repeatAfter, j.queued) {
		j.prune()
		for pod, next := j.newest(); next != nil && ctx.Err() == nil; pod, next = j.newest() {
			if !j.write(ctx, next) {
				pause.For(ctx, retryAfter, nil)
				continue
			}
			j.mu.Lock()
			if j.unwritten[pod] == next {
				delete(j.unwritten, pod)
			}
			j.mu.Unlock()
			// It fails only when ctx has ended.
			_ = pace.Wait(ctx)
		}
	}
}

// newest goes first, so that a pod that is refused now does not wait behind the backlog of an outage.
func (j *Journal) newest() (token.Pod, *kube.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.first(time.Time.After)
}

// first returns the unwritten Event whose time comes first in an order. The caller holds mu.
func (j *Journal) first(precedes func(a, b time.Time) bool) (pod token.Pod, found *kube.Event) {
	for p, e := range j.unwritten {
		if found == nil || precedes(e.LastTimestamp, found.LastTimestamp) {
			pod, found = p, e
		}
	}
	return pod, found
}

// write is false if the API server was away or busy, so that another try may succeed.
func (j *Journal) write(ctx context.Context, next *kube.Event) bool {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	err := kube.Create(ctx, j.client, kube.EventResource(), *next)
	if err == nil {
		return true
	}
	j.log.Debug("cannot write an Event", "namespace", next.Metadata.Namespace, "pod", next.InvolvedObject.Name, "error", err)
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	return answered && refusal.Status().Code < http.StatusInternalServerError && !apierrors.IsTooManyRequests(err)
}
