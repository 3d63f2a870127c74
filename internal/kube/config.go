// Package kube reads the Kubernetes API into narrow structs. It links neither
// the clientset nor k8s.io/api, which together would double the agent's memory.
package kube

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/version"
)

// ErrNoCluster means that nothing says where the cluster is.
var ErrNoCluster = errors.New("no cluster is configured: run in a pod with a service account token, or set --kubeconfig or KUBECONFIG")

// Flags say how a server program reaches the cluster.
type Flags struct {
	Kubeconfig string
	APIServer  string
}

// Add registers --kubeconfig and --kube-api.
func (f *Flags) Add(flags *pflag.FlagSet) {
	flags.StringVar(&f.Kubeconfig, "kubeconfig", "", "kubeconfig file; KUBECONFIG, then the pod's service account, when unset")
	flags.StringVar(&f.APIServer, "kube-api", "", "URL of the API server, for use before kube-proxy runs")
}

// Config returns the client settings, or ErrNoCluster.
func (f *Flags) Config(program string) (*rest.Config, error) {
	config, err := f.load()
	if err != nil {
		return nil, err
	}
	if f.APIServer != "" {
		config.Host = f.APIServer
	}
	config.UserAgent = program + "/" + version.Version
	// Each caller has a budget of its own, so that one cannot queue behind another.
	config.QPS = -1
	// Compressing costs the API server more than the bytes cost inside a cluster.
	config.DisableCompression = true
	return config, nil
}

func (f *Flags) load() (*rest.Config, error) {
	rules := &clientcmd.ClientConfigLoadingRules{
		ExplicitPath: f.Kubeconfig,
		Precedence:   filepath.SplitList(settings.Env(clientcmd.RecommendedConfigPathEnvVar)),
	}
	if rules.ExplicitPath == "" && len(rules.Precedence) == 0 {
		config, err := rest.InClusterConfig()
		if err != nil {
			return nil, fmt.Errorf("%w (%w)", ErrNoCluster, err)
		}
		return config, nil
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("--kubeconfig or KUBECONFIG: %w", err)
	}
	return config, nil
}
