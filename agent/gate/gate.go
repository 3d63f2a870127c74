// Package gate is the start gate: an init container that ends once its pod can get credentials.
package gate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"podcreds.io/podcreds/agent/endpoint"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/settings"
)

const (
	gap = 250 * time.Millisecond
	// A node whose agent has not run yet lacks the address, and a dial may then go unanswered.
	dialTimeout   = 2 * time.Second
	maxErrorBytes = 8 << 10
)

// Wait asks the agent as an SDK would until it gets credentials, which it
// discards. It writes each new kind of failure to progress.
func Wait(ctx context.Context, timeout time.Duration, progress io.Writer) error {
	url, tokenFile := settings.Env(podidentity.EnvFullURI), settings.Env(podidentity.EnvTokenFile)
	if url == "" || tokenFile == "" {
		return fmt.Errorf("this container is not wired: %s and %s must be set", podidentity.EnvFullURI, podidentity.EnvTokenFile)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// No proxy: it would see the token.
	client := &http.Client{Transport: &http.Transport{DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext}}
	defer client.CloseIdleConnections()

	last := errors.New("the agent is still waiting for AWS. If the service account has no association, create one")
	said := ""
	for {
		kind, err := ask(ctx, client, url, tokenFile)
		if err == nil {
			_, _ = fmt.Fprintln(progress, "credentials are available")
			return nil
		}
		if ctx.Err() == nil {
			if last = err; kind != said {
				said = kind
				_, _ = fmt.Fprintln(progress, "waiting:", err)
			}
		}
		if !pause.For(ctx, gap, nil) {
			return fmt.Errorf("no credentials after %s: %w", timeout, last)
		}
	}
}

// ask returns an error along with a name for its kind.
func ask(ctx context.Context, client *http.Client, url, tokenFile string) (string, error) {
	token, err := os.ReadFile(tokenFile)
	if err != nil {
		return "token", fmt.Errorf("read the token: %w", err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return "url", fmt.Errorf("%s: %w", podidentity.EnvFullURI, err)
	}
	request.Header.Set("Authorization", strings.TrimSpace(string(token)))
	response, err := client.Do(request)
	if err != nil {
		return "connection", fmt.Errorf("no agent answers on this node: %w%s", err, report.Tag(report.NoAnswer))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return "", nil
	}
	var body endpoint.ErrorBody
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&body) != nil || body.Code == "" {
		// The AWS agent answers in plain text, which may quote the request.
		return response.Status, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return string(body.Code), fmt.Errorf("%s: %s", body.Code, body.Message)
}
