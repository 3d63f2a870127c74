package journal

import (
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

const (
	longestMessage = 1024
	// longestPrefix leaves room for the time stamp in an Event's name.
	longestPrefix = 200
	writeTimeout  = 10 * time.Second
)

type reference struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
	UID        string `json:"uid"`
}

type eventSource struct {
	Component string `json:"component"`
	Host      string `json:"host"`
}

// event is a core/v1 Event.
type event struct {
	Metadata       kube.Meta   `json:"metadata"`
	InvolvedObject reference   `json:"involvedObject"`
	Type           string      `json:"type"`
	Reason         string      `json:"reason"`
	Message        string      `json:"message"`
	Source         eventSource `json:"source"`
	Count          int         `json:"count"`
	FirstTimestamp time.Time   `json:"firstTimestamp"`
	LastTimestamp  time.Time   `json:"lastTimestamp"`
}

func (e event) Identity() kube.Meta { return e.Metadata }

// enqueue drops the Event if the queue is full. The audit line has the same facts.
func (j *Journal) enqueue(pod token.Pod, kind, reason, message string) {
	if j.client == nil {
		return
	}
	now := time.Now()
	prefix := strings.TrimRight(pod.Name[:min(len(pod.Name), longestPrefix)], ".-")
	select {
	case j.queue <- event{
		Metadata:       kube.Meta{Namespace: pod.Account.Namespace, Name: fmt.Sprintf("%s.%x", prefix, now.UnixNano())},
		InvolvedObject: reference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Account.Namespace, Name: pod.Name, UID: pod.UID},
		Type:           kind, Reason: reason, Message: message[:min(len(message), longestMessage)],
		Source: eventSource{Component: report.AgentComponent, Host: j.node},
		Count:  1, FirstTimestamp: now, LastTimestamp: now,
	}:
	default:
	}
}

// Run writes Events until ctx ends. Its pace keeps an AWS outage, which every
// node notices at once, from becoming a burst of writes.
func (j *Journal) Run(ctx context.Context) {
	pace := rate.NewLimiter(1, 25)
	prune := time.NewTicker(repeatAfter)
	defer prune.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-prune.C:
			j.prune()
		case next := <-j.queue:
			if pace.Wait(ctx) == nil {
				j.write(ctx, next)
			}
		}
	}
}

func (j *Journal) write(ctx context.Context, next event) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := kube.Create(ctx, j.client, kube.Resource{Version: "v1", Plural: "events"}, next); err != nil {
		j.log.Debug("cannot write an Event", "namespace", next.Metadata.Namespace, "pod", next.InvolvedObject.Name, "error", err)
	}
}
