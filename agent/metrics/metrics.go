// Package metrics defines the agent's metrics. Every label takes its values from
// a fixed set. The library is not client_golang, whose protobuf runtime would be
// a tenth of the agent's memory on every node.
package metrics

import (
	"fmt"
	"net/http"
	"time"

	vm "github.com/VictoriaMetrics/metrics"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/version"
)

// Metrics is safe for concurrent use.
type Metrics struct {
	set *vm.Set
	// ok and served are looked up once, since every cached request counts in them.
	ok, served *vm.Counter
	first      *vm.PrometheusHistogram
}

// New returns a set of its own.
func New() *Metrics {
	m := &Metrics{set: vm.NewSet()}
	m.ok, m.served = m.responses(http.StatusOK), m.requests(report.Served)
	m.first = m.set.NewPrometheusHistogramExt("podcreds_agent_first_credentials_seconds", []float64{0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 90})
	m.backfills("served")
	m.backfills("expired")
	m.Gauge(fmt.Sprintf(`podcreds_build_info{component="agent",version=%q}`, version.Version), func() int { return 1 })
	return m
}

func (m *Metrics) responses(status int) *vm.Counter {
	return m.set.GetOrCreateCounter(fmt.Sprintf(`pod_identity_http_response{code="%d"}`, status))
}

func (m *Metrics) requests(outcome report.Cause) *vm.Counter {
	return m.set.GetOrCreateCounter(fmt.Sprintf(`podcreds_agent_requests_total{outcome=%q}`, outcome))
}

func (m *Metrics) backfills(result string) *vm.Counter {
	return m.set.GetOrCreateCounter(fmt.Sprintf(`podcreds_agent_backfills_total{result=%q}`, result))
}

// Handler serves the metrics, with those of the process and the Go runtime.
func (m *Metrics) Handler() http.HandlerFunc {
	vm.ExposeMetadata(true)
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		m.set.WritePrometheus(w)
		vm.WriteProcessMetrics(w)
	}
}

// Gauge adds a gauge that is read at each scrape.
func (m *Metrics) Gauge(name string, read func() int) {
	m.set.NewGauge(name, func() float64 { return float64(read()) })
}

// Watches adds how long each watch has been down.
func (m *Metrics) Watches(watches ...kube.Watch) {
	for _, watch := range watches {
		m.set.NewGauge(fmt.Sprintf(`podcreds_watch_stale_seconds{resource=%q}`, watch.Resource().Plural), func() float64 { return watch.Stale().Seconds() })
	}
}

// Served counts a request that got credentials.
func (m *Metrics) Served() {
	m.ok.Inc()
	m.served.Inc()
}

// Refused counts a request that got an error.
func (m *Metrics) Refused(refusal *fault.Error) {
	m.responses(refusal.Status()).Inc()
	m.requests(refusal.Cause).Inc()
}

// Upstream counts a call to AWS.
func (m *Metrics) Upstream(api string, outcome report.Cause) {
	m.set.GetOrCreateCounter(fmt.Sprintf(`podcreds_agent_upstream_calls_total{api=%q,outcome=%q}`, api, outcome)).Inc()
}

// RenewalFailed counts a failed exchange for a pod that had credentials.
func (m *Metrics) RenewalFailed(failure *fault.Error) {
	kind := "Recoverable"
	if failure.Denial() {
		kind = "NonRecoverable"
	}
	m.set.GetOrCreateCounter(fmt.Sprintf(`pod_identity_cache_errors{type=%q,code=%q}`, kind, failure.Cause)).Inc()
}

// Backfill counts the end of a wait for an association.
func (m *Metrics) Backfill(served bool) {
	result := "expired"
	if served {
		result = "served"
	}
	m.backfills(result).Inc()
}

// FirstCredentials records how long a pod waited for its first credentials.
func (m *Metrics) FirstCredentials(waited time.Duration) { m.first.Update(waited.Seconds()) }
