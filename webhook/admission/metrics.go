package admission

import (
	"net/http"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/wiring"
)

// metrics resolves the labels of the usual path beforehand.
type metrics struct {
	requests    *prometheus.CounterVec
	answered    prometheus.Counter
	byRule      map[wiring.Rule]prometheus.Counter
	agent, irsa prometheus.Counter
}

func newMetrics(registry prometheus.Registerer) *metrics {
	requests := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "http_request_count",
		Help: "Requests to the admission endpoint, by HTTP status.",
	}, []string{"verb", "path", "code"})
	admissions := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_webhook_admissions_total",
		Help: "Reviews of new pods, by the rule that decided. A reinvocation counts again.",
	}, []string{"rule"})
	methods := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "pod_identity_webhook_pod_count",
		Help: "Reviews of pods that use the agent (container_credentials) or IRSA (sts_web_identity).",
	}, []string{"method"})
	registry.MustRegister(requests, admissions, methods)
	m := &metrics{
		requests: requests,
		answered: requests.WithLabelValues(http.MethodPost, Path, "200"),
		byRule:   map[wiring.Rule]prometheus.Counter{},
		agent:    methods.WithLabelValues("container_credentials"),
		irsa:     methods.WithLabelValues("sts_web_identity"),
	}
	for _, rule := range wiring.Rules() {
		m.byRule[rule] = admissions.WithLabelValues(string(rule))
	}
	return m
}

func (m *metrics) decided(rule wiring.Rule) {
	m.byRule[rule].Inc()
	if rule.Wires() {
		m.agent.Inc()
	} else if rule == wiring.RuleIRSA {
		m.irsa.Inc()
	}
}

func (m *metrics) failed(verb string, status int) {
	// A client may invent any method, and labels must stay bounded.
	if verb != http.MethodPost && verb != http.MethodGet {
		verb = "OTHER"
	}
	m.requests.WithLabelValues(verb, Path, strconv.Itoa(status)).Inc()
}
