package explain

import (
	"context"
	"errors"
	"time"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/pause"
)

const waitGap = time.Second

// Await explains a target until the verdict is ok or the time is up, and returns the last result. It looks at least once.
// A pipeline may have only just asked for the target, so every error but a missing right is tried again.
func Await(ctx context.Context, client *cluster.Client, target Target, options Options, longest time.Duration) (*Report, error) {
	deadline := time.Now().Add(longest)
	for {
		r, err := Run(ctx, client, target, options)
		_, denied := errors.AsType[*cluster.DeniedError](err)
		left := time.Until(deadline)
		if denied || err == nil && r.Verdict == check.OK || left <= 0 || !pause.For(ctx, min(waitGap, left), nil) {
			return r, err
		}
	}
}
