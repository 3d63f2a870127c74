package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"podcreds.io/podcreds/internal/pause"
)

// During an upgrade two agents share the node's ports, and the old one would
// answer a probe for a broken new one. A socket in the pod's own volume cannot be mistaken.
func socketPath(stateDir string) string { return filepath.Join(stateDir, "probe.sock") }

const probeTimeout = 5 * time.Second

// listenForProbes replaces the socket that a killed agent left.
func listenForProbes(ctx context.Context, stateDir string) (net.Listener, error) {
	if err := os.Remove(socketPath(stateDir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "unix", socketPath(stateDir))
}

func serveProbes(ctx context.Context, listener net.Listener, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: probeTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	// It ends when ctx does. Were it to end sooner, the probes would say so.
	_ = server.Serve(listener)
}

// probeFor asks again and again, so that the kubelet need not start a process for each try.
func probeFor(ctx context.Context, wait time.Duration, stateDir string, live bool) error {
	const gap = 200 * time.Millisecond
	for end := time.Now().Add(wait); ; {
		if err := probe(ctx, stateDir, live); err == nil || time.Until(end) < gap || !pause.For(ctx, gap, nil) {
			return err
		}
	}
}

func probe(ctx context.Context, stateDir string, live bool) error {
	path := readyPath
	if live {
		path = livePath
	}
	client := &http.Client{Timeout: probeTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socketPath(stateDir))
		},
	}}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://agent"+path, http.NoBody)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("the agent does not answer: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	reason, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = errors.New("not ready: " + strings.TrimSpace(string(reason)))
	}
	return err
}
