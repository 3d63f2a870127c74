package mirror

import (
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/webhook/eksapi"
)

type api string

const (
	apiList     api = "ListPodIdentityAssociations"
	apiDescribe api = "DescribePodIdentityAssociation"
)

// health is what the mirror says about itself, in metrics and to the CLI.
type health struct {
	calls *prometheus.CounterVec

	healthMu sync.Mutex
	// state is zero between terms. Guarded by healthMu.
	state state
}

type state struct {
	startedAt, listedAt time.Time
	associations        int
	// failures holds the error of each API whose latest use failed.
	failures map[api]error
}

func (m *Mirror) registerMetrics() {
	m.calls = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "podcreds_mirror_calls_total",
		Help: "The mirror's calls to the EKS association API.",
	}, []string{"api", "outcome"})
	m.calls.WithLabelValues(string(apiList), string(eksapi.OK))
	m.calls.WithLabelValues(string(apiDescribe), string(eksapi.OK))
	m.config.Metrics.MustRegister(m.calls,
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "podcreds_mirror_age_seconds",
			Help: "Time since the leader last listed all EKS associations, or began to lead. 0 on other replicas.",
		}, m.age),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "podcreds_mirror_permission_missing",
			Help: "1 while the leader has no AWS credentials, or may not list or describe associations.",
		}, func() float64 {
			if m.Report().PermissionMissing {
				return 1
			}
			return 0
		}))
}

func (m *Mirror) withState(use func(*state)) {
	m.healthMu.Lock()
	defer m.healthMu.Unlock()
	use(&m.state)
}

func (m *Mirror) age() (seconds float64) {
	m.withState(func(s *state) {
		if !s.listedAt.IsZero() {
			seconds = time.Since(s.listedAt).Seconds()
		} else if !s.startedAt.IsZero() {
			seconds = time.Since(s.startedAt).Seconds()
		}
	})
	return seconds
}

// Report returns the mirror's state for the CLI.
func (m *Mirror) Report() (r leaderreport.Mirror) {
	m.withState(func(s *state) {
		r = leaderreport.Mirror{ListedAt: s.listedAt.UTC().Truncate(time.Second), Associations: s.associations}
		r.NoSuchCluster = eksapi.Classify(s.failures[apiList]) == eksapi.NotFound
		for _, name := range []api{apiDescribe, apiList} {
			if err := s.failures[name]; err != nil {
				r.Error = err.Error()
				r.PermissionMissing = r.PermissionMissing || eksapi.Classify(err) == eksapi.Denied
			}
		}
	})
	return r
}

func (m *Mirror) listed(associations int) {
	m.withState(func(s *state) { s.listedAt, s.associations = time.Now(), associations })
	m.note(apiList, nil)
}

// note records how an API's latest use ended, and logs when that changes in kind.
func (m *Mirror) note(name api, err error) {
	var before error
	m.withState(func(s *state) { before, s.failures[name] = s.failures[name], err })
	switch class := eksapi.Classify(err); class {
	case eksapi.Classify(before):
	case eksapi.OK:
		m.config.Log.Info("the EKS association API answers again", "api", name)
	case eksapi.Denied:
		m.config.Log.Warn("the webhook may not read EKS associations; give its own service account a role that allows this action",
			"action", "eks:"+name, "error", err)
	default:
		m.config.Log.Warn("cannot read EKS associations; keeping what is known", "api", name, "error", err)
	}
}
