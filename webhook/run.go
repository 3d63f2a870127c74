package webhook

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/kubernetes"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/version"
	"podcreds.io/podcreds/webhook/admission"
	"podcreds.io/podcreds/webhook/certs"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/expected"
	"podcreds.io/podcreds/webhook/facts"
	"podcreds.io/podcreds/webhook/leader"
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
	log       *slog.Logger
	registry  *prometheus.Registry
	client    *kube.Client
	clientset kubernetes.Interface
	certs     certificates
	facts     *facts.Store
	mirror    *mirror.Mirror
	repairer  *repair.Repairer
	leading   prometheus.Gauge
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
		reviews:  admission.New(admission.Config{Settings: &o.wiring, Facts: p.facts, Sites: sites, Metrics: p.registry, Log: log}),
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
		return leader.Run(ctx, leader.Config{
			Client: p.clientset.CoordinationV1(), Namespace: o.namespace, Identity: identity(),
			Report: p.report, Lead: p.lead, Log: log,
		})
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
	if p.clientset, err = kubernetes.NewForConfig(o.rest); err != nil {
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

	sources := facts.Config{
		Client: p.client, Settings: &o.wiring, Identities: o.identities,
		LookupTimeout: o.lookupTimeout, LookupRate: o.lookupQPS, Metrics: p.registry, Log: log,
	}
	if o.clusterName != "" {
		sources.EKS = eksapi.New(awsConfig, o.clusterName)
		sources.Expected = expected.New(p.client, expected.Scope{Cluster: o.clusterName, Region: awsConfig.Region, Namespaces: o.expectedNamespaces}, log)
	}
	if o.watchRoleMap {
		sources.RoleMapNamespace = o.namespace
	}
	p.facts = facts.New(sources)
	p.mirror = mirror.New(mirror.Config{
		EKS: sources.EKS, Expected: sources.Expected, Interval: o.mirrorInterval, QPS: o.eksQPS, Metrics: p.registry, Log: log,
	})
	p.repairer = repair.New(repair.Config{
		Client: p.client, Clientset: p.clientset, Namespace: o.namespace, Settings: &o.wiring, Facts: p.facts,
		Evict: o.repair, Accounts: o.repairable, Metrics: p.registry, Log: log,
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

// identity differs after a restart, which could otherwise resume its own lapsed term.
func identity() string {
	name := settings.Env("POD_NAME")
	if name == "" {
		name, _ = os.Hostname()
	}
	return name + "_" + rand.Text()
}

func (p *program) lead(ctx context.Context) {
	p.leading.Set(1)
	defer p.leading.Set(0)
	cluster := mirror.Cluster{Client: p.client, REST: p.clientset.Discovery().RESTClient(), Log: p.log}
	var running sync.WaitGroup
	if p.clusterName != "" {
		running.Go(func() { p.mirror.Run(ctx, mirror.NewStored(cluster)) })
	}
	running.Go(func() { mirror.KeepStatus(ctx, cluster, p.facts) })
	running.Go(func() { p.repairer.Run(ctx) })
	running.Wait()
}

func (p *program) certificateExpires() time.Time {
	if current := p.certs.Current(); current != nil {
		return current.Leaf.NotAfter
	}
	return time.Time{}
}

func (p *program) report() leaderreport.Webhook {
	r := leaderreport.Webhook{
		Version: version.Version, Wiring: p.wiring, ClusterName: p.clusterName,
		WatchesRoleMap: p.watchRoleMap, IdentitiesFile: p.identities != nil,
		CertificateExpires: p.certificateExpires(),
		Repair:             p.repair, UnwiredPods: p.repairer.Unwired(),
	}
	for _, account := range p.repairable {
		r.RepairAccounts = append(r.RepairAccounts, account.String())
	}
	if p.clusterName != "" {
		r.Mirror = new(p.mirror.Report())
	}
	return r
}
