package webhook

import (
	"context"
	"crypto/rand"
	"os"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/version"
	"podcreds.io/podcreds/webhook/leader"
	"podcreds.io/podcreds/webhook/lease"
	"podcreds.io/podcreds/webhook/mirror"
	"podcreds.io/podcreds/webhook/status"
	"podcreds.io/podcreds/webhook/taint"
	"podcreds.io/podcreds/webhook/watches"
)

func (p *program) lease(name string) lease.Store {
	return lease.Stored{Client: p.client, Key: kube.Key{Namespace: p.namespace, Name: name}}
}

// elect stands for election until ctx ends.
func (p *program) elect(ctx context.Context) {
	leader.Run(ctx, leader.Config{Lease: p.lease(leaderreport.Lease), Identity: identity(), Report: p.report, Lead: p.lead, Log: p.log})
}

// identity differs after a restart, which could otherwise resume its own lapsed term.
func identity() string {
	name := settings.Env("POD_NAME")
	if name == "" {
		name, _ = os.Hostname()
	}
	return name + "_" + rand.Text()
}

// lead does the work of one term.
func (p *program) lead(ctx context.Context) {
	p.leading.Set(1)
	defer p.leading.Set(0)
	cluster := watches.New(watches.Config{Client: p.client, Settings: &p.wiring, Namespace: p.namespace, OnNewPod: p.mirror.PodCreated, Log: p.log})
	stranded := prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "podcreds_stranded_pods", Help: "Pods that are wired to an agent, on nodes where none is Ready. Only the leader has it.",
	}, func() float64 { return float64(cluster.Stranded()) })
	p.registry.MustRegister(stranded)
	defer p.registry.Unregister(stranded)
	var running sync.WaitGroup
	if p.clusterName != "" {
		running.Go(func() { p.mirror.Run(ctx, mirror.NewStored(p.client, p.log), cluster) })
	}
	running.Go(func() { status.Run(ctx, p.client, p.facts, p.log) })
	running.Go(func() { p.repairer.Run(ctx, cluster) })
	running.Go(func() { taint.Run(ctx, p.client, cluster, p.log) })
	cluster.Run(ctx)
	running.Wait()
}

func (p *program) report() leaderreport.Webhook {
	r := leaderreport.Webhook{
		Version: version.Version, Revision: report.Revision, Wiring: p.wiring, NamespaceSelector: p.namespaceSelector, ClusterName: p.clusterName,
		WatchesRoleMap: p.watchRoleMap, IdentitiesFile: p.identities != nil,
		CertificateExpires: p.certificateExpires(),
		Repair:             p.eviction.Enabled, UnwiredPods: p.repairer.Unwired(),
	}
	for _, account := range p.eviction.Accounts {
		r.RepairAccounts = append(r.RepairAccounts, account.String())
	}
	if p.clusterName != "" {
		r.Mirror = new(p.mirror.Report())
	}
	return r
}
