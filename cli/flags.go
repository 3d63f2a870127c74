package cli

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/version"
)

// dialTimeout is how long an address that stays silent takes to be named.
const dialTimeout = 5 * time.Second

// output is the value of -o.
type output string

const (
	outputText      = "text"
	outputJSON      = "json"
	outputWide      = "wide"
	outputTerraform = "terraform"
	outputYAML      = "yaml"
)

// outputsKey is the annotation in which a command lists the values that it takes besides text and json.
const outputsKey = "outputs"

func moreOutputs(outputs ...string) map[string]string {
	return map[string]string{outputsKey: strings.Join(outputs, " ")}
}

func outputsOf(cmd *cobra.Command) []string {
	return slices.Concat([]string{outputText}, strings.Fields(cmd.Annotations[outputsKey]), []string{outputJSON})
}

func (f *flags) checkOutput(cmd *cobra.Command, _ []string) error {
	outputs := outputsOf(cmd)
	if last := len(outputs) - 1; !slices.Contains(outputs, string(f.output)) {
		return fmt.Errorf("--output: want %s or %s", strings.Join(outputs[:last], ", "), outputs[last])
	}
	return nil
}

func (o *output) Set(text string) error {
	*o = output(clean(text))
	return nil
}

func (o *output) String() string { return string(*o) }
func (*output) Type() string     { return "format" }

// clean forgives what no Kubernetes name can hold.
func clean(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// flags are those that all commands take.
type flags struct {
	output           output
	kubeconfig       string
	overrides        clientcmd.ConfigOverrides
	installNamespace string

	// namespace is the flag's or the context's. client sets it.
	namespace string
}

func addFlags(root *cobra.Command) *flags {
	f, set := &flags{output: outputText}, root.PersistentFlags()
	set.VarP(&f.output, "output", "o", "text or json; also wide for list, and terraform or yaml for migrate")
	root.PersistentPreRunE = f.checkOutput
	set.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig file; KUBECONFIG, then ~/.kube/config, when unset")
	set.StringVar(&f.installNamespace, "install-namespace", "", "where podcreds runs; found from its webhook configuration, or else kube-system, when unset")
	kubectl := clientcmd.RecommendedConfigOverrideFlags("")
	kubectl.ClusterOverrideFlags.APIServer.ShortName = "s"
	kubectl.Timeout.Default = "30s"
	clientcmd.BindOverrideFlags(&f.overrides, set, kubectl)
	f.addCompletions(root)
	return f
}

func (f *flags) loader() clientcmd.ClientConfig {
	for _, value := range []*string{&f.kubeconfig, &f.overrides.CurrentContext, &f.overrides.ClusterInfo.Server, &f.overrides.AuthInfo.Token, &f.overrides.Timeout} {
		*value = strings.TrimSpace(*value)
	}
	f.overrides.Context.Namespace, f.installNamespace = clean(f.overrides.Context.Namespace), clean(f.installNamespace)
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &f.overrides)
}

func (f *flags) client() (*cluster.Client, error) {
	loader := f.loader()
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured: set --kubeconfig or KUBECONFIG, or choose a context with kubectl")
	}
	if err == nil {
		f.namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, fmt.Errorf("kubeconfig: %w", err)
	}
	for _, name := range []string{f.namespace, f.installNamespace} {
		if name != "" && len(validation.IsDNS1123Label(name)) > 0 {
			return nil, fmt.Errorf("%q cannot be the name of a namespace", name)
		}
	}
	config.UserAgent, config.QPS, config.WarningHandler = "podcreds/"+version.Version, -1, rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: dialTimeout}).DialContext
	client, err := cluster.New(config)
	if err != nil {
		return nil, err
	}
	client.InstallNamespace = f.installNamespace
	return client, nil
}

func (f *flags) connect(ctx context.Context) (*cluster.Client, error) {
	client, err := f.client()
	if err != nil {
		return nil, err
	}
	return client, client.Reach(ctx)
}

// target leaves out the flags that hold credentials.
func (f *flags) target() check.Target {
	var target check.Target
	for _, flag := range [][2]string{
		{"--kubeconfig", f.kubeconfig}, {"--context", f.overrides.CurrentContext}, {"--cluster", f.overrides.Context.Cluster},
		{"--server", withoutLogin(f.overrides.ClusterInfo.Server)}, {"--user", f.overrides.Context.AuthInfo},
	} {
		if flag[1] != "" {
			target = append(target, flag[:]...)
		}
	}
	return target
}

func withoutLogin(server string) string {
	parsed, err := url.Parse(server)
	if err != nil || parsed.User == nil {
		return server
	}
	parsed.User = nil
	return parsed.String()
}
