package mirror

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
)

// Each write goes out to the agent on every node, so the pace of writes follows
// the size of the cluster.
const (
	maxWriteQPS        = 100
	maxEventsPerSecond = 50_000
	recountEvery       = time.Minute
)

// setPace keeps the last pace when the nodes cannot be counted.
func (t *term) setPace(ctx context.Context) {
	if nodes, err := t.objects.Nodes(ctx); err == nil {
		qps := min(maxWriteQPS, max(1, maxEventsPerSecond/max(1, nodes)))
		t.pace.SetLimit(rate.Limit(qps))
		t.pace.SetBurst(qps)
	}
}

func (t *term) paceForever(ctx context.Context) {
	for pause.For(ctx, recountEvery, nil) {
		t.setPace(ctx)
	}
}

// newPace suits the largest cluster, until the nodes have been counted.
func newPace() *rate.Limiter {
	const mostNodes = 5000
	return rate.NewLimiter(maxEventsPerSecond/mostNodes, 1)
}

// newQueue serves the newest account first, so that a change is not stuck behind a first fill.
func newQueue() workqueue.TypedRateLimitingInterface[association.Account] {
	type account = association.Account
	lastFirst := workqueue.NewTypedWithConfig(workqueue.TypedQueueConfig[account]{Queue: &stack{}})
	return workqueue.NewTypedRateLimitingQueueWithConfig(
		workqueue.NewTypedItemExponentialFailureRateLimiter[account](firstPause, time.Minute),
		workqueue.TypedRateLimitingQueueConfig[account]{
			DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[account]{Queue: lastFirst}),
		})
}

// stack implements workqueue.Queue, which does the locking.
type stack []association.Account

func (*stack) Touch(association.Account)          {}
func (s *stack) Push(account association.Account) { *s = append(*s, account) }
func (s *stack) Len() int                         { return len(*s) }

func (s *stack) Pop() association.Account {
	last := (*s)[len(*s)-1]
	*s = (*s)[:len(*s)-1]
	return last
}
