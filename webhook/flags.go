package webhook

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/version"
	"podcreds.io/podcreds/internal/wiring"
)

// options holds the flags. validate cleans them and fills in parsed.
type options struct {
	cluster   kube.Flags
	namespace string
	verbosity settings.Verbosity

	bindAddress       string
	port, metricsPort uint16
	shutdownDelay     time.Duration

	selfIssued                     bool
	service, secret, configuration string
	certificateLifetime            time.Duration
	certFile, keyFile, minTLS      string
	cipherSuites                   []string

	wiring         wiring.Settings
	lateBinding    string
	agentImageFrom string
	composeRoleARN bool
	watchRoleMap   bool
	identitiesFile string

	clusterName        string
	expectedNamespaces []string
	eksQPS, lookupQPS  float64
	mirrorInterval     time.Duration
	lookupTimeout      time.Duration

	eviction          eviction.Policy
	namespaceSelector string
	repairAccounts    []string

	parsed
}

// Command returns the program.
func Command() *cobra.Command {
	o := &options{wiring: wiring.Defaults()}
	cmd := &cobra.Command{
		Use:   "podcreds-webhook",
		Short: "Wire pods for AWS credentials as they are admitted",
		Long: "podcreds-webhook wires pods for AWS credentials as they are admitted. Its leader also mirrors\n" +
			"EKS associations and repairs missed pods. Every flag can also be set as PODCREDS_<FLAG>.",
		Version: version.Version,
		Args:    cobra.ArbitraryArgs, // validate reports them with the other problems.
		RunE: func(cmd *cobra.Command, _ []string) error {
			return run(cmd.Context(), o, o.verbosity.Logger(cmd.ErrOrStderr()))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	o.addClusterFlags(flags)
	o.addWiringFlags(flags)
	o.addServingFlags(flags)
	addRetiredFlags(flags, &o.verbosity)
	settings.Bind(cmd, func() error { return o.validate(flags) })
	return cmd
}

func (o *options) addClusterFlags(f *pflag.FlagSet) {
	o.cluster.Add(f)
	f.StringVar(&o.namespace, "namespace", cmp.Or(settings.Env("POD_NAMESPACE"), "kube-system"), "namespace of the webhook, its Secret, Leases and ConfigMap; POD_NAMESPACE when unset")
	f.StringVar(&o.clusterName, "cluster-name", "", "name of the EKS cluster; when unset, no EKS API is called")
	f.DurationVar(&o.mirrorInterval, "mirror-interval", 5*time.Second, "time between listings of EKS associations while pods are being created")
	f.Float64Var(&o.lookupQPS, "lookup-qps", 10, "most calls a second that one replica makes to EKS, for pods and the mirror together")
	f.Float64Var(&o.eksQPS, "eks-qps", 10, "most of those calls that the mirror makes")
	f.DurationVar(&o.lookupTimeout, "lookup-timeout", 3*time.Second, "longest that a pod waits for its look-ups")
	f.StringVar(&o.namespaceSelector, "namespace-selector", "", "label selector of the namespaces whose pods the API server sends to the webhook; pods elsewhere are never repaired")
	f.StringSliceVar(&o.expectedNamespaces, "expected-namespaces", nil, "namespaces whose ACK and Crossplane objects may name service accounts in any namespace")
	f.BoolVar(&o.eviction.Enabled, "repair", true, "evict pods that admission missed, if they are failing or new")
	f.StringSliceVar(&o.repairAccounts, "repair-accounts", []string{"kube-system/aws-node"}, "namespace/account names whose failing pods are evicted although they ask not to be disrupted")
	f.VarP(&o.verbosity, "verbosity", "v", "log level: debug, info, warn or error")
}

func (o *options) addWiringFlags(f *pflag.FlagSet) {
	w := &o.wiring
	text := func(target *string, name, usage string) { f.StringVar(target, name, *target, usage) }
	f.StringVar(&o.lateBinding, "late-binding", string(w.LateBinding), "which pods are wired before they have an association: labelled or all")
	text(&w.AgentImage, "agent-image", "image of the start gate's init container")
	f.StringVar(&o.agentImageFrom, "agent-image-from", "", "container of the webhook's own pod, POD_NAME, whose image stands in for --agent-image")
	text(&w.Region, "aws-default-region", "region to give pods as AWS_REGION and AWS_DEFAULT_REGION; with --cluster-name, the webhook's own when unset")
	f.BoolVar(&w.RegionalSTS, "sts-regional-endpoint", false, "give pods AWS_STS_REGIONAL_ENDPOINTS=regional")
	f.Int64Var(&w.TokenExpiration, "token-expiration", w.TokenExpiration, "lifetime of pods' tokens in seconds, at least 600")
	text(&w.AnnotationPrefix, "annotation-prefix", "prefix of the role-arn annotation and its companions")
	text(&w.IRSAToken.Audience, "token-audience", "audience of IRSA tokens")
	text(&w.IRSAToken.MountPath, "token-mount-path", "where IRSA tokens are mounted")
	f.BoolVar(&o.composeRoleARN, "compose-role-arn", false, "accept a role's name for its ARN, taking the AWS account from instance metadata")
	f.BoolVar(&o.watchRoleMap, "watch-config-map", false, "read IRSA roles from the ConfigMap "+wiring.RoleMapName+" too")
	f.StringVar(&o.identitiesFile, "watch-container-credentials-config", "", "JSON file of service accounts that count as having an EKS association")
	text(&w.AgentURI, "container-credentials-full-uri", "the agent's URL, as pods reach it")
	text(&w.AgentToken.Audience, "container-credentials-audience", "audience of the tokens that pods show the agent")
	text(&w.AgentToken.MountPath, "container-credentials-token-mount-path", "where those tokens are mounted")
	text(&w.AgentToken.Volume, "container-credentials-token-volume-name", "name of their volume")
	text(&w.AgentToken.File, "container-credentials-token-path", "name of their file")
}

func (o *options) addServingFlags(f *pflag.FlagSet) {
	f.StringVar(&o.bindAddress, "bind-address", "", "IP address for both ports; all addresses when unset")
	f.Uint16Var(&o.port, "port", 9443, "HTTPS port for reviews")
	f.Uint16Var(&o.metricsPort, "metrics-port", 9999, "HTTP port for /metrics, /healthz and /readyz")
	f.DurationVar(&o.shutdownDelay, "shutdown-delay", 5*time.Second, "how long to accept reviews after SIGTERM, while the Service lets go")
	f.BoolVar(&o.selfIssued, "in-cluster", true, "issue and rotate the certificate; when false, read --tls-cert and --tls-key")
	f.StringVar(&o.service, "service-name", "podcreds-webhook", "Service that the certificate is issued for")
	f.StringVar(&o.secret, "tls-secret", "podcreds-webhook-tls", "Secret in which replicas share the certificate")
	f.StringVar(&o.configuration, "webhook-config", "podcreds", "MutatingWebhookConfiguration whose caBundle is kept")
	f.DurationVar(&o.certificateLifetime, "certificate-lifetime", 365*24*time.Hour, "lifetime of each certificate and its CA; renewal is at two thirds")
	f.StringVar(&o.certFile, "tls-cert", "/etc/webhook/certs/tls.crt", "certificate file, with --in-cluster=false")
	f.StringVar(&o.keyFile, "tls-key", "/etc/webhook/certs/tls.key", "key file, with --in-cluster=false")
	f.StringVar(&o.minTLS, "tls-min-version", "1.2", "lowest TLS version: 1.2 or 1.3")
	f.StringSliceVar(&o.cipherSuites, "tls-cipher-suites", nil, "TLS 1.2 cipher suites; Go's choice when unset")
}
