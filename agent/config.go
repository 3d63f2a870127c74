package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/settings"
)

const defaultMaxPods = 2000

// config holds the settings of the server command. The flags that the AWS agent has keep its names and defaults.
type config struct {
	cluster           string
	node              string
	kube              kube.Flags
	endpoint          string
	rotateCredentials bool
	audiences         []string
	stateDir          string
	policy            session.Policy
	maxPods           int
	renewalsPerSecond int

	initialize                   bool
	hosts                        []string
	metricsHost                  string
	port, probePort, metricsPort uint16

	// validate fills in the rest. rest stays nil when no cluster is configured.
	sdk                      aws.Config
	credentialsAt, metricsAt []netip.AddrPort
	rest                     *rest.Config
}

func addStateDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "state-dir", "", "directory, in memory, for credentials and keys that outlast a restart, and for the probe socket")
}

func (c *config) addFlags(flags *pflag.FlagSet) {
	flags.StringVarP(&c.cluster, "cluster-name", "c", "", "name of the EKS cluster; without it only Declared associations work")
	flags.StringVar(&c.node, "node-name", settings.Env("NODE_NAME"), "name of this node; NODE_NAME when unset")
	c.kube.Add(flags)
	flags.StringVar(&c.endpoint, "endpoint", "", "URL of EKS Auth, in place of the region's")
	flags.BoolVar(&c.rotateCredentials, "rotate-credentials", false, "keep reading the node's credentials from the shared credentials file, as hybrid nodes need")
	flags.StringSliceVar(&c.audiences, "token-audience", []string{podidentity.Audience}, "audiences that a pod's token may have")
	addStateDirFlag(flags, &c.stateDir)

	flags.DurationVar(&c.policy.Hold, "hold", 10*time.Second, "longest that a request waits for credentials")
	flags.DurationVar(&c.policy.Window, "backfill-window", 30*time.Second, "how long after a pod's first request its association is awaited")
	flags.DurationVar(&c.policy.Retention, "max-credential-retention-before-renewal", 3*time.Hour, "longest time between renewals; 0 turns caching off")
	flags.IntVar(&c.maxPods, "max-cache-size", defaultMaxPods, "most pods whose credentials are kept; 0 turns caching off")
	flags.IntVar(&c.renewalsPerSecond, "max-service-qps", 3, "scheduled renewals per second")

	flags.BoolVar(&c.initialize, "initialize", false, "give the node the link-local addresses just before listening, then drop NET_ADMIN")
	flags.StringSliceVarP(&c.hosts, "bind-hosts", "b", []string{podidentity.IPv4, "[" + podidentity.IPv6 + "]"}, "addresses to serve credentials on")
	flags.Uint16VarP(&c.port, "port", "p", 80, "port for credentials")
	flags.Uint16Var(&c.probePort, "probe-port", 2703, "localhost port for /healthz, /readyz and podcreds explain")
	flags.StringVar(&c.metricsHost, "metrics-address", "0.0.0.0", "address for /metrics")
	flags.Uint16Var(&c.metricsPort, "metrics-port", 2705, "port for /metrics")
}

func (c *config) validate(ctx context.Context) error {
	problems := []error{settings.CheckURL("kube-api", c.kube.APIServer), settings.CheckClusterName(c.cluster), settings.CheckURL("endpoint", c.endpoint)}
	need := func(ok bool, problem string) {
		if !ok {
			problems = append(problems, errors.New(problem))
		}
	}
	var err error
	c.sdk, err = exchange.LoadSettings(ctx, c.rotateCredentials)
	problems = append(problems, err)
	need(err != nil || c.cluster == "" || c.sdk.Region != "", "AWS_REGION: needed to find EKS Auth")
	c.rest, err = c.kube.Config("podcreds-agent")
	if errors.Is(err, kube.ErrNoCluster) {
		need(c.cluster != "", "--cluster-name: needed when there is no Kubernetes API to read Association objects from")
	} else {
		problems = append(problems, err)
		need(c.node != "", "--node-name or NODE_NAME: needed to refuse the tokens of other nodes' pods")
	}
	need(len(c.audiences) > 0, "--token-audience: give at least one")
	need(c.policy.Hold > 0 && c.policy.Hold <= time.Minute, "--hold: must be above 0 and at most 1m")
	need(c.policy.Window >= 0, "--backfill-window: must not be negative")
	need(c.policy.Retention >= 0, "--max-credential-retention-before-renewal: must not be negative")
	need(c.maxPods >= 0, "--max-cache-size: must not be negative")
	need(c.renewalsPerSecond > 0, "--max-service-qps: must be at least 1")
	need(len(c.hosts) > 0, "--bind-hosts: give at least one")
	need(c.port != 0, "--port: must not be 0")
	need(c.port == 0 || c.port != c.probePort && c.port != c.metricsPort, "--port: must differ from --probe-port and --metrics-port")
	need(c.probePort == 0 || c.probePort != c.metricsPort, "--probe-port: must differ from --metrics-port")
	c.policy.OnEKS = c.cluster != ""
	if c.maxPods == 0 {
		// Without a cache, a pod still needs room for its held requests and its window.
		c.maxPods, c.policy.Retention = defaultMaxPods, 0
	}
	var hostsErr, metricsErr error
	c.credentialsAt, hostsErr = addresses("bind-hosts", c.hosts, c.port)
	c.metricsAt, metricsErr = addresses("metrics-address", []string{c.metricsHost}, c.metricsPort)
	return errors.Join(append(problems, hostsErr, metricsErr)...)
}

// addresses reads a flag's hosts, with or without brackets.
func addresses(flag string, hosts []string, port uint16) ([]netip.AddrPort, error) {
	var result []netip.AddrPort
	var problems []error
	for _, host := range hosts {
		switch strings.ToLower(host) {
		case "localhost":
			host = "127.0.0.1"
		case "":
			host = "0.0.0.0"
		}
		address, err := netip.ParseAddr(strings.Trim(host, "[]"))
		if err != nil {
			problems = append(problems, fmt.Errorf("--%s: %q is not an IP address", flag, host))
		} else if full := netip.AddrPortFrom(address, port); !slices.Contains(result, full) {
			result = append(result, full)
		}
	}
	return result, errors.Join(problems...)
}
