// Package wait polls for a condition. Tests wait on conditions and never on the clock.
package wait

import (
	"context"
	"fmt"
	"testing"
	"time"
)

// Deadline applies when the context has none. It is generous because only a failing test pays it.
const Deadline = 2 * time.Minute

// Until calls check until it returns nil. On giving up it returns check's last error.
func Until(ctx context.Context, what string, check func() error) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, Deadline)
		defer cancel()
	}
	start := time.Now()
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if Sleep(ctx, pause) != nil {
			return fmt.Errorf("waited %s for %s: %w", time.Since(start).Round(time.Millisecond), what, err)
		}
	}
}

// For is Until for tests. It returns how long it waited.
func For(t testing.TB, what string, check func() error) time.Duration {
	t.Helper()
	start := time.Now()
	if err := Until(t.Context(), what, check); err != nil {
		t.Fatal(err)
	}
	return time.Since(start)
}

// Sleep pauses, for delays that are part of a scenario.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
