// Package telemetry defines the metrics that belong to no one part of the webhook.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/version"
)

// NewRegistry returns a registry with the build, process and Go runtime metrics.
func NewRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "podcreds_build_info",
			Help:        "Always 1, labelled with the running version.",
			ConstLabels: prometheus.Labels{"component": "webhook", "version": version.Version},
		}, func() float64 { return 1 }),
	)
	return registry
}

// RegisterWatches adds podcreds_watch_stale_seconds for each watch.
func RegisterWatches(registry prometheus.Registerer, watches ...kube.Watch) {
	for _, watch := range watches {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name:        "podcreds_watch_stale_seconds",
			Help:        "How long the watch on a resource has been down. 0 while it is open.",
			ConstLabels: prometheus.Labels{"resource": watch.Resource().Plural},
		}, func() float64 { return watch.Stale().Seconds() }))
	}
}
