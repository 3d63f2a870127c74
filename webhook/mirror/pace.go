package mirror

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"podcreds.io/podcreds/internal/association"
)

// Each write goes out to the agent on every node, so the pace of writes follows
// the size of the cluster.
const (
	maxWriteQPS        = 100
	maxEventsPerSecond = 50_000
	recountEvery       = time.Minute
)

// awaitWriteTurn keeps the last pace while the nodes cannot be counted.
func (t *term) awaitWriteTurn(ctx context.Context) error {
	if time.Since(t.countedAt) >= recountEvery {
		if nodes, known := t.cluster.NodeCount(); known {
			qps := min(maxWriteQPS, max(1, maxEventsPerSecond/max(1, nodes)))
			t.writePace, t.countedAt = rate.NewLimiter(rate.Limit(qps), qps), time.Now()
		}
	}
	return t.writePace.Wait(ctx)
}

// newWritePace suits the largest cluster, until the nodes have been counted.
func newWritePace() *rate.Limiter {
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
