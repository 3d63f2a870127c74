package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/listen"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/version"
)

const (
	livePath  = "/healthz"
	readyPath = "/readyz"
)

// health answers the probes and the CLI.
type health struct {
	port      *listen.Server
	broker    *broker.Broker
	startedAt time.Time

	mu sync.Mutex
	// node is why the node's credentials have never been had, or nil. Guarded by mu.
	node error
}

// awaitNode gets the node's credentials before a pod needs them. Until it has,
// the agent is not ready, so a rollout with wrong AWS settings stalls.
func (h *health) awaitNode(ctx context.Context, check func(context.Context) error) {
	for gap := 250 * time.Millisecond; ; gap = min(2*gap, 2*time.Second) {
		err := check(ctx)
		h.mu.Lock()
		h.node = err
		h.mu.Unlock()
		if err == nil || !pause.For(ctx, gap, nil) {
			return
		}
	}
}

func (h *health) ready(ctx context.Context) error {
	if err := h.port.Ready(ctx); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.node
}

func (h *health) handler() http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+livePath, func(w http.ResponseWriter, _ *http.Request) {
		// This hangs if the broker does, which is the one fault that a restart mends.
		h.broker.Held()
		_, _ = fmt.Fprintln(w, "ok")
	})
	routes.HandleFunc("GET "+readyPath, func(w http.ResponseWriter, r *http.Request) {
		if err := h.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	routes.HandleFunc("GET "+report.AgentPodPath+"{uid}", func(w http.ResponseWriter, r *http.Request) {
		answer := report.Agent{Version: version.Version, StartedAt: h.startedAt, Pod: h.broker.Report(r.PathValue("uid"))}
		if err := h.ready(r.Context()); err != nil {
			answer.NotReady, answer.Standby = err.Error(), errors.Is(err, listen.ErrStandby)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	})
	return routes
}
