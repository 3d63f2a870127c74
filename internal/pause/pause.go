// Package pause has the two halves of a loop that runs on a timer or on demand.
package pause

import (
	"context"
	"math"
	"time"
)

// For returns after d, or sooner if ctx ends or wake, which may be nil, is
// signalled. It reports whether ctx is still alive.
func For(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Wake signals a channel of capacity 1 without blocking. Signals that have not been taken merge.
func Wake(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Forever makes For wait for its signal alone.
const Forever = time.Duration(math.MaxInt64)
