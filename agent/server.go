package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/endpoint"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/link"
	"podcreds.io/podcreds/agent/listen"
	"podcreds.io/podcreds/agent/metrics"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/connections"
	"podcreds.io/podcreds/internal/version"
)

const (
	// connectionsPerSource is twice the requests that one pod may have held.
	connectionsPerSource = 512
	// connectionsPerPod are reserved for each pod that the cache can hold.
	connectionsPerPod = 2
	// sharedConnections holds a flood, with full headers on every one, to about 40 MiB of heap.
	sharedConnections = 768
	// sideConnections is the limit of the probe and metrics ports.
	sideConnections = 64
)

// task runs until its context ends.
type task func(context.Context)

// server is the assembled agent.
type server struct {
	port *listen.Server
	// tasks go on until the port has answered its last request.
	tasks []task
}

func serve(ctx context.Context, c *config, now func() time.Time, log *slog.Logger) error {
	s, err := assemble(ctx, c, now, log)
	if err != nil {
		return err
	}
	log.Info("starting", "version", version.Version, "cluster", c.cluster, "node", c.node)
	// An address with no listener refuses connections, where a missing one is only silent.
	// aws-node spends all its tries in the second that a separate init container leaves between the two.
	if c.initialize {
		if err := errors.Join(link.Ensure(log), link.DropNetAdmin()); err != nil {
			return err
		}
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var group sync.WaitGroup
	for _, run := range s.tasks {
		group.Go(func() { run(background) })
	}
	s.port.Run(ctx)
	stop()
	group.Wait()
	log.Info("stopped")
	return nil
}

func assemble(ctx context.Context, c *config, now func() time.Time, log *slog.Logger) (*server, error) {
	meters := metrics.New()
	aws := exchange.New(exchange.Config{Cluster: c.cluster, Node: c.node, Endpoint: c.endpoint, SDK: c.sdk, Observe: meters.Upstream})
	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	dir, err := state.Open(c.stateDir, fmt.Sprintf("%q %q %q %q", boot, c.cluster, c.node, c.audiences), log)
	if err != nil {
		return nil, err
	}
	k, err := connect(c, aws, now, log)
	if err != nil {
		return nil, err
	}
	keys, records := token.NewKeys(k.reader, dir, log), journal.New(log, k.client, c.node)
	k.broker = broker.New(broker.Config{
		Policy: c.policy, Limits: scheduler.Defaults(c.renewalsPerSecond), MaxPods: c.maxPods, Exchanger: aws, Associations: k.associations,
		Journal: records, Metrics: meters, State: dir, Steady: steadyNow, Wall: now,
	})

	s := &server{tasks: append(k.tasks, keys.Run, records.Run, k.broker.Run, k.sweep)}
	s.port = listen.New(listen.Config{
		Name: "credentials", Addresses: c.credentialsAt, Log: log, HandOver: true, Longest: c.policy.Hold + 2*time.Second,
		Limits: connections.Limits{
			PerSource: connectionsPerSource, Total: sharedConnections,
			ReservedPerSource: connectionsPerPod, Reserved: connectionsPerPod * c.maxPods,
		},
		Handler: endpoint.New(endpoint.Config{
			Verifier: &token.Verifier{Keys: keys, Audiences: c.audiences, Node: c.node, Now: now},
			Pods:     k.pods, Broker: k.broker, Journal: records, Metrics: meters, Now: now,
		}),
	})

	h := &health{port: s.port, broker: k.broker, log: log, startedAt: now()}
	h.aws.Store(&awsCheck{})
	if c.policy.OnEKS {
		h.aws.Store(&awsCheck{node: errors.New("waiting for the node's own credentials")})
		s.tasks = append(s.tasks, func(ctx context.Context) { h.checkAWS(ctx, aws, k.issuer) })
	}
	if c.stateDir != "" {
		listener, err := listenForProbes(ctx, c.stateDir)
		if err != nil {
			return nil, fmt.Errorf("--state-dir: %w", err)
		}
		s.tasks = append(s.tasks, func(ctx context.Context) { serveProbes(ctx, listener, h.handler()) })
	}
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	s.addSidePort("probes", []netip.AddrPort{netip.AddrPortFrom(loopback, c.probePort)}, h.handler(), log)
	s.addSidePort("metrics", c.metricsAt, metricsHandler(ctx, meters, h, k), log)
	return s, nil
}

// addSidePort serves a port that credentials do not depend on.
func (s *server) addSidePort(name string, at []netip.AddrPort, handler http.Handler, log *slog.Logger) {
	s.tasks = append(s.tasks, listen.New(listen.Config{
		Name: name, Addresses: at, Handler: handler, Log: log, Longest: time.Second,
		Limits: connections.Limits{PerSource: sideConnections / 4, Total: sideConnections},
	}).Run)
}

func metricsHandler(ctx context.Context, meters *metrics.Metrics, h *health, k *cluster) http.Handler {
	meters.Watches(k.watches...)
	meters.Gauge("podcreds_agent_cached_pods", k.broker.Cached)
	meters.Gauge("podcreds_agent_held_requests", k.broker.Held)
	meters.Gauge("podcreds_agent_connections", h.port.Connections)
	meters.Gauge("podcreds_agent_ready", func() int {
		if h.ready(ctx) != nil {
			return 0
		}
		return 1
	})
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", meters.Handler())
	return routes
}
