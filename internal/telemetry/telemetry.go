// Package telemetry defines the metrics that the agent and the webhook both have.
package telemetry

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/version"
)

// NewRegistry returns a registry with the build, process and Go runtime metrics.
func NewRegistry(component string) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "podcreds_build_info",
			Help:        "Always 1, labelled with the running version.",
			ConstLabels: prometheus.Labels{"component": component, "version": version.Version},
		}, func() float64 { return 1 }),
	)
	return registry
}

// Watch is the health of a kube.Cache.
type Watch interface {
	Resource() kube.Resource
	Stale() time.Duration
}

// RegisterWatches adds podcreds_watch_stale_seconds for each watch.
func RegisterWatches(registry prometheus.Registerer, watches ...Watch) {
	for _, watch := range watches {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "podcreds_watch_stale_seconds",
			Help:        "How long the watch on a resource has been down. 0 while it is open.",
			ConstLabels: prometheus.Labels{"resource": watch.Resource().Plural},
		}, func() float64 { return watch.Stale().Seconds() }))
	}
}
