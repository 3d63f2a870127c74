// Package gate is the start gate: an init container that ends once its pod can get credentials.
package gate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"podcreds.io/podcreds/agent/client"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/report"
)

const gap = 250 * time.Millisecond

// Wait asks as an SDK would until it gets credentials, which it discards. It
// writes each new kind of failure to progress.
func Wait(ctx context.Context, timeout time.Duration, progress io.Writer) error {
	agent, err := client.FromEnv()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	last := errors.New("the agent is still waiting for AWS. If the service account has no association, create one")
	var reported report.Cause
	for {
		kind, err := ask(ctx, agent)
		if err == nil {
			_, _ = fmt.Fprintln(progress, "credentials are available")
			return nil
		}
		if ctx.Err() == nil {
			if last = err; kind != reported {
				reported = kind
				_, _ = fmt.Fprintln(progress, "waiting:", err)
			}
		}
		if !pause.For(ctx, gap, nil) {
			return fmt.Errorf("no credentials after %s: %w", timeout, last)
		}
	}
}

// ask returns an error along with a name for its kind.
func ask(ctx context.Context, agent *client.Client) (report.Cause, error) {
	answer, err := agent.Fetch(ctx)
	if err != nil || answer.Status == http.StatusOK {
		return report.NoAnswer, err
	}
	refusal := answer.Refusal()
	return refusal.Code, fmt.Errorf("%s: %s", refusal.Code, refusal.Message)
}
