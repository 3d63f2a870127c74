package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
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
	// checking is closed when the first check of the settings ends. It is nil before that check. Guarded by mu.
	checking chan struct{}
	// wrong is the setting that is certainly wrong, or nil. Guarded by mu.
	wrong *fault.Error
}

// settingsWait is how long readiness waits to learn whether the settings are wrong. Silence is no reason to stall.
const settingsWait = 3 * time.Second

func (h *health) set(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// checkAWS gets the node's credentials before a pod needs them, and then checks the cluster's name and region.
// Until both have passed the agent is not ready, so a rollout with wrong settings stalls and the old agents stay.
func (h *health) checkAWS(ctx context.Context, aws *exchange.Client, issuer func(context.Context) string, log *slog.Logger) {
	for gap := 250 * time.Millisecond; ; gap = min(2*gap, 2*time.Second) {
		err := aws.CheckNode(ctx)
		if err == nil {
			break
		}
		if h.set(func() { h.node = err }); !pause.For(ctx, gap, nil) {
			return
		}
	}
	checking := make(chan struct{})
	checked := sync.OnceFunc(func() { close(checking) })
	h.set(func() { h.node, h.checking = nil, checking })
	for gap := 5 * time.Second; ; gap = min(2*gap, time.Hour) {
		limited, cancel := context.WithTimeout(ctx, settingsWait)
		wrong, final := aws.CheckSettings(limited, issuer)
		cancel()
		if h.set(func() { h.wrong = wrong }); wrong != nil {
			log.Error("not ready", "cause", wrong.Cause, "reason", wrong.Describe())
		}
		if checked(); final || !pause.For(ctx, gap, nil) {
			return
		}
	}
}

func (h *health) ready(ctx context.Context) (err error) {
	var checking chan struct{}
	if h.set(func() { err, checking = h.node, h.checking }); checking != nil {
		pause.For(ctx, settingsWait+time.Second, checking)
	}
	var wrong *fault.Error
	if h.set(func() { wrong = h.wrong }); wrong != nil {
		return wrong
	}
	return cmp.Or(h.port.Ready(ctx), err)
}

// watchPort logs when pods stop reaching the agent. The kubelet's probe notices that too, but its Event cannot say why.
func (h *health) watchPort(ctx context.Context, log *slog.Logger) {
	for reached := true; pause.For(ctx, time.Minute, nil); {
		err := h.port.Ready(ctx)
		if err != nil && reached && ctx.Err() == nil {
			log.Error("not ready", "reason", err)
		}
		reached = err == nil
	}
}

// notReady marks the reason for the CLI, which reads it in the kubelet's Event about the probe.
func notReady(err error) string {
	if wrong, ok := errors.AsType[*fault.Error](err); ok {
		return err.Error() + report.Tag(wrong.Cause)
	}
	if errors.Is(err, listen.ErrStandby) {
		return err.Error() + report.Tag(report.Standby)
	}
	return err.Error()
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
			http.Error(w, notReady(err), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	routes.HandleFunc("GET "+report.AgentPodPath+"{uid}", func(w http.ResponseWriter, r *http.Request) {
		answer := report.Agent{Version: version.Version, Revision: report.Revision, StartedAt: h.startedAt}
		if r.URL.Query().Has(report.RecheckQuery) {
			answer.Pod = h.broker.Recheck(r.Context(), r.PathValue("uid"))
		} else {
			answer.Pod = h.broker.Report(r.PathValue("uid"))
		}
		if err := h.ready(r.Context()); err != nil {
			answer.NotReady, answer.Standby = err.Error(), errors.Is(err, listen.ErrStandby)
			if wrong, ok := errors.AsType[*fault.Error](err); ok {
				answer.Settings = &wrong.Facts
			}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	})
	return routes
}
