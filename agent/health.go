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
	"sync/atomic"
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
	log       *slog.Logger
	startedAt time.Time

	// aws is never nil. Only checkAWS replaces it.
	aws      atomic.Pointer[awsCheck]
	wasReady atomic.Bool
}

// awsCheck is what checkAWS has found so far.
type awsCheck struct {
	// node is why the node's credentials have never been had, or nil.
	node error
	// pending is closed when the first check of the settings ends. It is nil before and after that check.
	pending chan struct{}
	// wrong is the setting that is certainly wrong, or nil.
	wrong *fault.Error
}

// settingsWait is how long readiness waits to learn whether the settings are wrong. Silence is no reason to stall.
const settingsWait = 3 * time.Second

// checkAWS gets the node's credentials before a pod needs them, and then checks the cluster's name and region.
// Until both have passed the agent is not ready, so a rollout with wrong settings stalls and the old agents stay.
func (h *health) checkAWS(ctx context.Context, aws *exchange.Client, issuer func(context.Context) string) {
	for gap := 250 * time.Millisecond; ; gap = min(2*gap, 2*time.Second) {
		err := aws.CheckNode(ctx)
		if err == nil {
			break
		}
		h.aws.Store(&awsCheck{node: err})
		if !pause.For(ctx, gap, nil) {
			return
		}
	}
	pending := make(chan struct{})
	checked := sync.OnceFunc(func() { close(pending) })
	h.aws.Store(&awsCheck{pending: pending})
	for gap := 5 * time.Second; ; gap = min(2*gap, time.Hour) {
		limited, cancel := context.WithTimeout(ctx, settingsWait)
		wrong, final := aws.CheckSettings(limited, issuer)
		cancel()
		h.aws.Store(&awsCheck{wrong: wrong})
		checked()
		if wrong != nil {
			h.log.Error("not ready", "cause", wrong.Cause, "reason", wrong.Describe())
		}
		if final || !pause.For(ctx, gap, nil) {
			return
		}
	}
}

func (h *health) ready(ctx context.Context) error {
	if pending := h.aws.Load().pending; pending != nil {
		pause.For(ctx, settingsWait+time.Second, pending)
	}
	aws := h.aws.Load()
	if aws.wrong != nil {
		return aws.wrong
	}
	return cmp.Or(h.port.Ready(ctx), aws.node)
}

// answerReady logs why an agent stops being ready, since the kubelet's Event leaves out an HTTP probe's body.
func (h *health) answerReady(w http.ResponseWriter, r *http.Request) {
	err := h.ready(r.Context())
	wasReady := h.wasReady.Swap(err == nil)
	if err == nil {
		_, _ = fmt.Fprintln(w, "ok")
		return
	}
	if wasReady {
		h.log.Error("no longer ready", "reason", err)
	}
	http.Error(w, notReady(err), http.StatusServiceUnavailable)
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
	routes.HandleFunc("GET "+readyPath, h.answerReady)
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
