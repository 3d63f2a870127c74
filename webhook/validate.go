package webhook

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/certs"
	"podcreds.io/podcreds/webhook/identities"
	"podcreds.io/podcreds/webhook/names"
)

// parsed is what validate makes of the flags.
type parsed struct {
	rest     *rest.Config
	tls      tls.Config
	selector labels.Selector
	// identities is nil without its flag.
	identities *identities.File
}

// problems collects everything that is wrong, so that one run shows it all.
type problems []error

func (p *problems) add(err error) { *p = append(*p, err) }

func (p *problems) unless(ok bool, flag, want string) {
	if !ok {
		p.add(fmt.Errorf("--%s: want %s", flag, want))
	}
}

// name lowers a Kubernetes name in place, as none has a capital, and checks it.
func (p *problems) name(flag string, value *string, check func(string) []string) {
	*value = strings.ToLower(*value)
	p.unless(len(check(*value)) == 0, flag, fmt.Sprintf("a Kubernetes name, not %q", *value))
}

func (o *options) validate(flags *pflag.FlagSet) error {
	p := &problems{checkRetiredFlags(flags)}
	o.validateCluster(p)
	o.validateWiring(p)
	o.validateServing(p, flags)
	return errors.Join(*p...)
}

func (o *options) validateCluster(p *problems) {
	var err error
	o.rest, err = o.cluster.Config("podcreds-webhook")
	p.add(err)
	p.add(settings.CheckURL("kube-api", o.cluster.APIServer))
	p.add(settings.CheckClusterName(o.clusterName))
	p.name("namespace", &o.namespace, validation.IsDNS1123Label)
	for i := range o.expectedNamespaces {
		p.name("expected-namespaces", &o.expectedNamespaces[i], validation.IsDNS1123Label)
	}
	for _, text := range o.repairAccounts {
		namespace, name, _ := strings.Cut(text, "/")
		account, ok := names.Typed(namespace, name)
		p.unless(ok, "repair-accounts", fmt.Sprintf("namespace/account, not %q", text))
		o.eviction.Accounts = append(o.eviction.Accounts, account)
	}
	if o.selector, err = labels.Parse(o.namespaceSelector); err != nil {
		p.add(fmt.Errorf("--namespace-selector: %w", err))
	}
	p.unless(o.mirrorInterval >= 10*time.Millisecond, "mirror-interval", "10ms or more")
	p.unless(o.eksQPS > 0 && o.eksQPS <= 1e6, "eks-qps", "a number above 0, up to a million")
	p.unless(o.lookupQPS > 0 && o.lookupQPS <= 1e6, "lookup-qps", "a number above 0, up to a million")
	p.unless(o.lookupTimeout > 0 && o.lookupTimeout < writeTimeout, "lookup-timeout", "more than 0s and less than "+writeTimeout.String())
}

// validateWiring is strict because these values go into pods, and the API
// server would refuse every pod that got a bad one.
func (o *options) validateWiring(p *problems) {
	w := &o.wiring
	switch strings.ToLower(o.lateBinding) {
	case "labelled", "labeled":
		w.LateBinding = wiring.Labelled
	case "all":
		w.LateBinding = wiring.All
	default:
		p.unless(false, "late-binding", fmt.Sprintf("labelled or all, not %q", o.lateBinding))
	}
	w.Region = strings.ToLower(w.Region)
	p.unless(regexp.MustCompile(`^[a-z0-9-]*$`).MatchString(w.Region), "aws-default-region", fmt.Sprintf("a region such as us-west-2, not %q", w.Region))
	w.AnnotationPrefix = strings.TrimSuffix(w.AnnotationPrefix, "/")
	p.name("annotation-prefix", &w.AnnotationPrefix, validation.IsDNS1123Subdomain)
	p.unless(w.TokenExpiration > 0, "token-expiration", "a number of seconds above 0")
	p.unless(!strings.ContainsFunc(w.AgentImage, unicode.IsSpace), "agent-image", "an image reference with no spaces")
	p.unless(o.agentImageFrom == "" || settings.Env("POD_NAME") != "", "agent-image-from", "POD_NAME to be set")
	p.unless(w.AgentURI != "", "container-credentials-full-uri", "a URL")
	p.add(settings.CheckURL("container-credentials-full-uri", w.AgentURI))
	p.name("container-credentials-token-volume-name", &w.AgentToken.Volume, validation.IsDNS1123Label)
	p.unless(len(w.AgentToken.Volume) <= 48, "container-credentials-token-volume-name", "at most 48 characters, which leaves room for a suffix")
	w.AgentToken.File = path.Clean(w.AgentToken.File)
	p.unless(filepath.IsLocal(w.AgentToken.File) && !strings.HasPrefix(w.AgentToken.File, "..") && w.AgentToken.File != ".",
		"container-credentials-token-path", "a relative file name with no ..")
	token := func(t *wiring.Token, audienceFlag, pathFlag string) {
		t.MountPath = path.Clean(t.MountPath)
		p.unless(t.Audience != "", audienceFlag, "an audience")
		p.unless(path.IsAbs(t.MountPath) && t.MountPath != "/" && !strings.ContainsAny(t.MountPath, ":$"), pathFlag, "an absolute directory with no : or $")
	}
	token(&w.AgentToken, "container-credentials-audience", "container-credentials-token-mount-path")
	token(&w.IRSAToken, "token-audience", "token-mount-path")
	if o.identitiesFile != "" {
		var err error
		if o.identities, err = identities.Open(o.identitiesFile); err != nil {
			p.add(fmt.Errorf("--watch-container-credentials-config: %w", err))
		}
	}
}

func (o *options) validateServing(p *problems, flags *pflag.FlagSet) {
	if o.bindAddress = strings.Trim(o.bindAddress, "[]"); o.bindAddress != "" {
		_, err := netip.ParseAddr(o.bindAddress)
		p.unless(err == nil, "bind-address", fmt.Sprintf("an IP address with no port, not %q", o.bindAddress))
	}
	p.unless(o.port != o.metricsPort || o.port == 0, "metrics-port", "another port than --port")
	p.unless(o.shutdownDelay >= 0, "shutdown-delay", "0s or more")
	if o.selfIssued {
		p.name("service-name", &o.service, validation.IsDNS1123Label)
		p.name("tls-secret", &o.secret, validation.IsDNS1123Subdomain)
		p.name("webhook-config", &o.configuration, validation.IsDNS1123Subdomain)
		p.unless(o.certificateLifetime >= 10*time.Second, "certificate-lifetime", "10s or more")
		p.unless(o.certFile == "" || !flags.Changed("tls-cert"), "in-cluster", "false, or --tls-cert and --tls-key would be ignored")
	} else {
		_, err := certs.OpenFiles(o.certFile, o.keyFile, slog.New(slog.DiscardHandler))
		p.add(err)
	}
	switch strings.ToLower(o.minTLS) {
	case "", "1.2", "versiontls12":
		o.tls.MinVersion = tls.VersionTLS12
	case "1.3", "versiontls13":
		o.tls.MinVersion = tls.VersionTLS13
	default:
		p.unless(false, "tls-min-version", fmt.Sprintf("1.2 or 1.3, not %q", o.minTLS))
	}
	suites := tls.CipherSuites()
	for _, name := range o.cipherSuites {
		i := slices.IndexFunc(suites, func(suite *tls.CipherSuite) bool { return strings.EqualFold(suite.Name, name) })
		p.unless(i >= 0, "tls-cipher-suites", fmt.Sprintf("suites that Go counts as secure, not %q", name))
		if i >= 0 {
			o.tls.CipherSuites = append(o.tls.CipherSuites, suites[i].ID)
		}
	}
}
