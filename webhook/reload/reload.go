// Package reload follows files that another program replaces.
package reload

import (
	"context"
	"log/slog"
	"time"

	"podcreds.io/podcreds/internal/pause"
)

// Every calls load at each interval until ctx ends, and logs a failure once
// for as long as it lasts. Polling, unlike inotify, sees every way of replacing
// a file, the kubelet's swap of a linked directory included.
func Every(ctx context.Context, interval time.Duration, log *slog.Logger, load func() error) {
	var reported string
	for pause.For(ctx, interval, nil) {
		switch err := load(); {
		case err == nil:
			reported = ""
		case err.Error() != reported:
			reported = err.Error()
			log.Warn("cannot reload a file; keeping its last good content", "error", err)
		}
	}
}
