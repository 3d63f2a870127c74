// Package metrics defines the agent's metrics. Every label takes its values from a fixed set.
package metrics

import (
	"net/http"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/telemetry"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	registry                                              *prometheus.Registry
	responses, requests, upstream, backfills, cacheErrors *prometheus.CounterVec
	ok, served                                            prometheus.Counter
	first                                                 prometheus.Histogram
}

// New returns a set with a registry of its own.
func New() *Metrics {
	registry := telemetry.NewRegistry("agent")
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &Metrics{
		registry:    registry,
		responses:   counter("pod_identity_http_response", "Answers to credential requests, by HTTP status.", "code"),
		cacheErrors: counter("pod_identity_cache_errors", "Failed renewals. NonRecoverable ones drop the credentials.", "type", "code"),
		requests:    counter("podcreds_agent_requests_total", "Answers to credential requests, by outcome.", "outcome"),
		upstream:    counter("podcreds_agent_upstream_calls_total", "Calls to EKS Auth and STS.", "api", "outcome"),
		backfills:   counter("podcreds_agent_backfills_total", "Waits for an association, by how they ended.", "result"),
		first: promauto.With(registry).NewHistogram(prometheus.HistogramOpts{
			Name: "podcreds_agent_first_credentials_seconds", Help: "Time from a pod's first request to its first credentials.",
			Buckets: []float64{0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 90},
		}),
	}
	m.ok, m.served = m.responses.WithLabelValues("200"), m.requests.WithLabelValues(string(report.Served))
	m.backfills.WithLabelValues("served")
	m.backfills.WithLabelValues("expired")
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// Gauge adds a gauge that is read at each scrape.
func (m *Metrics) Gauge(name, help string, read func() int) {
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
}

// Watches adds the staleness of each watch.
func (m *Metrics) Watches(watches ...telemetry.Watch) {
	telemetry.RegisterWatches(m.registry, watches...)
}

// Served counts a request that got credentials.
func (m *Metrics) Served() {
	m.ok.Inc()
	m.served.Inc()
}

// Refused counts a request that got an error.
func (m *Metrics) Refused(refusal *fault.Error) {
	m.responses.WithLabelValues(strconv.Itoa(refusal.Status())).Inc()
	m.requests.WithLabelValues(string(refusal.Cause)).Inc()
}

// Upstream counts a call to AWS.
func (m *Metrics) Upstream(api string, outcome report.Cause) {
	m.upstream.WithLabelValues(api, string(outcome)).Inc()
}

// RenewalFailed counts a failed exchange for a pod that had credentials.
func (m *Metrics) RenewalFailed(failure *fault.Error) {
	kind := "Recoverable"
	if failure.Denial() {
		kind = "NonRecoverable"
	}
	m.cacheErrors.WithLabelValues(kind, string(failure.Cause)).Inc()
}

// Backfill counts the end of a wait for an association.
func (m *Metrics) Backfill(served bool) {
	result := "expired"
	if served {
		result = "served"
	}
	m.backfills.WithLabelValues(result).Inc()
}

// FirstCredentials records how long a pod waited for its first credentials.
func (m *Metrics) FirstCredentials(waited time.Duration) { m.first.Observe(waited.Seconds()) }
