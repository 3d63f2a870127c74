package certs

import "github.com/prometheus/client_golang/prometheus"

// problem is something that a person should put right. Its value is a metric's label.
type problem string

const (
	secretMissing   problem = "SecretMissing"
	otherInstall    problem = "OtherInstall"
	bundleContested problem = "BundleContested"
)

// problems shows each problem in a gauge while it lasts.
type problems struct {
	gauge   *prometheus.GaugeVec
	present map[problem]bool
}

func newProblems(metrics prometheus.Registerer) *problems {
	p := &problems{present: map[problem]bool{}, gauge: prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "podcreds_certificate_problem",
		Help: "1 while the certificate's Secret is missing, the configuration calls another install, or something else keeps writing the caBundle.",
	}, []string{"problem"})}
	metrics.MustRegister(p.gauge)
	for _, name := range []problem{secretMissing, otherInstall, bundleContested} {
		p.set(name, false)
	}
	return p
}

// set reports whether the problem has just begun.
func (p *problems) set(name problem, present bool) (began bool) {
	began, p.present[name] = present && !p.present[name], present
	if gauge := p.gauge.WithLabelValues(string(name)); present {
		gauge.Set(1)
	} else {
		gauge.Set(0)
	}
	return began
}
