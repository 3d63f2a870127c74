package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/version"
	"podcreds.io/podcreds/webhook/admission"
	"podcreds.io/podcreds/webhook/certs"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/expected"
	"podcreds.io/podcreds/webhook/facts"
	"podcreds.io/podcreds/webhook/gather"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/mirror"
	"podcreds.io/podcreds/webhook/repair"
	"podcreds.io/podcreds/webhook/site"
	"podcreds.io/podcreds/webhook/telemetry"
)

type certificates interface {
	Run(ctx context.Context)
	// Current is nil until Ready is.
	Current() *tls.Certificate
	Ready() error
}

// program is the assembled webhook.
type program struct {
	*options
	log      *slog.Logger
	registry *prometheus.Registry
	client   *kube.Client
	certs    certificates
	facts    *facts.Store
	gatherer *gather.Gatherer
	mirror   *mirror.Mirror
	repairer *repair.Repairer
	leading  prometheus.Gauge
}

func run(ctx context.Context, o *options, log *slog.Logger) error {
	p, err := assemble(ctx, o, log)
	if err != nil {
		return err
	}
	// The probes answer from the start. Whatever reads the settings waits until they are complete.
	var settled atomic.Bool
	certificate := func() *tls.Certificate {
		if !settled.Load() {
			return nil
		}
		return p.certs.Current()
	}
	sites := site.Reader{Client: p.client, LookupTimeout: o.lookupTimeout, Log: log}
	server, err := listen(ctx, serverConfig{
		address: o.bindAddress, port: o.port, metricsPort: o.metricsPort, shutdownDelay: o.shutdownDelay,
		tls: &o.tls, certificate: certificate,
		reviews:  admission.New(admission.Config{Settings: &o.wiring, Facts: p.gatherer, Sites: sites, Metrics: p.registry, Log: log}),
		ready:    func() error { return errors.Join(p.certs.Ready(), p.facts.Ready()) },
		registry: p.registry, log: log,
	})
	if err != nil {
		return err
	}
	log.Info("started", "version", version.Version, "address", server.reviews.Addr().String(),
		"metricsAddress", server.probes.Addr().String(), "cluster", o.clusterName, "lateBinding", o.wiring.LateBinding)

	// What admission reads stays current until the last review is answered.
	serving, stopSources := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSources()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { p.certs.Run(serving); return nil })
	group.Go(func() error {
		defer stopSources()
		return server.serve(ctx)
	})
	group.Go(func() error {
		if err := p.findAgentImage(ctx); err != nil {
			return err
		}
		settled.Store(true)
		group.Go(func() error { p.facts.Run(serving); return nil })
		group.Go(func() error { p.gatherer.Run(serving); return nil })
		p.elect(ctx)
		return nil
	})
	return group.Wait()
}

func assemble(ctx context.Context, o *options, log *slog.Logger) (*program, error) {
	awsConfig, err := o.loadAWS(ctx)
	if err != nil {
		return nil, err
	}
	p := &program{options: o, log: log, registry: telemetry.NewRegistry()}
	if p.client, err = kube.NewClient(o.rest); err != nil {
		return nil, err
	}
	if o.selfIssued {
		p.certs = certs.NewKeeper(certs.KeeperConfig{
			Client: p.client, Namespace: o.namespace, Secret: o.secret, Service: o.service,
			Configuration: o.configuration, Lifetime: o.certificateLifetime, Metrics: p.registry, Log: log,
		})
	} else if p.certs, err = certs.OpenFiles(o.certFile, o.keyFile, log); err != nil {
		return nil, err
	}

	sources := facts.Config{Client: p.client, Settings: &o.wiring, Selector: o.selector, Identities: o.identities, Metrics: p.registry, Log: log}
	lookups := gather.Config{
		Declared: gather.DeclaredSource{Client: p.client}, Settings: &o.wiring, Eviction: &o.eviction, EKSRate: o.lookupQPS, Timeout: o.lookupTimeout,
		OnEKSPage: func(page lookup.Progress) { p.mirror.Observe(page) }, Metrics: p.registry, Log: log,
	}
	mirroring := mirror.Config{Interval: o.mirrorInterval, QPS: o.eksQPS, Metrics: p.registry, Log: log}
	if o.clusterName != "" {
		eks := eksapi.New(awsConfig, o.clusterName)
		sources.Expected = expected.New(p.client, expected.Scope{Cluster: o.clusterName, Region: awsConfig.Region, Namespaces: o.expectedNamespaces}, log)
		lookups.EKS, lookups.Expected, mirroring.EKS, mirroring.Expected = eks, sources.Expected, eks, sources.Expected
	}
	if o.watchRoleMap {
		sources.RoleMapNamespace = o.namespace
	}
	p.facts = facts.New(sources)
	lookups.Store = p.facts
	lookups.Patterns = &gather.PatternSource{Client: p.client, Cached: p.facts.Patterns}
	p.gatherer = gather.New(lookups)
	mirroring.Queue = p.gatherer.EKSQueue()
	p.mirror = mirror.New(mirroring)
	p.repairer = repair.New(repair.Config{
		Client: p.client, Ledger: p.lease(repair.LedgerLease), Settings: &o.wiring, Eviction: &o.eviction, Facts: p.facts,
		Confirms: p.mirror.Confirms, Metrics: p.registry, Log: log,
	})
	p.leading = prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "podcreds_webhook_leader",
		Help: "1 on the replica that runs the mirror and repair.",
	})
	p.registry.MustRegister(p.leading, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "podcreds_certificate_expiry_timestamp_seconds",
		Help: "When the certificate that this replica serves expires. 0 while it has none.",
	}, func() float64 { return float64(max(0, p.certificateExpires().Unix())) }))
	return p, nil
}

func (p *program) certificateExpires() time.Time {
	if current := p.certs.Current(); current != nil {
		return current.Leaf.NotAfter
	}
	return time.Time{}
}
