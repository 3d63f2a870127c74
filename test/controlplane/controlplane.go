// Package controlplane runs a real etcd and kube-apiserver, with RBAC and
// without root, and on request the controller manager and the scheduler.
package controlplane

import (
	"cmp"
	"context"
	"crypto/rsa"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/tools"
)

// Issuer is the issuer of service account tokens. The name never resolves.
const Issuer = "https://oidc.podcreds.invalid/id/TEST"

// ServiceRange holds the cluster's service addresses.
const ServiceRange = "10.96.0.0/16"

// Config describes a control plane. The zero value is a bare API server on loopback.
type Config struct {
	// Address is where the API server listens. The default is 127.0.0.1.
	Address string
	// Prefix goes before every command, such as nsenter and its flags. It must exec the command.
	Prefix []string
	// Dial reaches Address, when this process cannot.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Users may log in besides the administrator. See Token.
	Users []User
	// NoCRDs leaves out deploy/chart/crds.
	NoCRDs bool

	ControllerManager, Scheduler bool
	// Flags come last, so they replace the defaults.
	APIServerFlags, ControllerManagerFlags []string
}

// ControlPlane is a running control plane. Its clients are the administrator's and have no rate limit.
type ControlPlane struct {
	Dir        string // holds data and logs, until Close
	URL        string
	Kubeconfig string
	// CertFile holds the serving certificate and its CA. It is also good for 127.0.0.1.
	CertFile, KeyFile string
	CA                []byte

	REST    *rest.Config
	Client  *kubernetes.Clientset
	Dynamic *dynamic.DynamicClient

	APIServer *process.Process
	// ControllerManager is nil unless asked for.
	ControllerManager *process.Process

	config    Config
	tokens    map[string]string
	processes []*process.Process

	keysMu sync.Mutex
	keys   []*rsa.PrivateKey // newest first
}

// New starts a control plane that ends with the test.
func New(t testing.TB, config Config) *ControlPlane {
	t.Helper()
	c, err := Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// Start starts a control plane and waits until it is ready. ctx bounds only the start.
func Start(ctx context.Context, config Config) (*ControlPlane, error) {
	config.Address = cmp.Or(config.Address, "127.0.0.1")
	dir, err := os.MkdirTemp("", "podcreds-")
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{Dir: dir, config: config}
	if err := c.start(ctx); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context) (err error) {
	var port, etcdPort, peerPort int
	if err := process.Ports(&port, &etcdPort, &peerPort); err != nil {
		return err
	}
	c.URL = "https://" + net.JoinHostPort(c.config.Address, strconv.Itoa(port))
	if err := c.writeCredentials(); err != nil {
		return err
	}
	c.REST = &rest.Config{
		Host: c.URL, BearerToken: c.Token(Admin), TLSClientConfig: rest.TLSClientConfig{CAData: c.CA},
		QPS: -1, Dial: c.config.Dial, WarningHandler: rest.NoWarnings{},
	}
	if c.Client, err = kubernetes.NewForConfig(c.REST); err != nil {
		return err
	}
	if c.Dynamic, err = dynamic.NewForConfig(c.REST); err != nil {
		return err
	}

	etcd, peer := fmt.Sprintf("http://127.0.0.1:%d", etcdPort), fmt.Sprintf("http://127.0.0.1:%d", peerPort)
	if _, err := c.run(ctx, "etcd", nil,
		"--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--log-level=warn",
		"--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		"--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
	); err != nil {
		return err
	}
	if c.APIServer, err = c.run(ctx, "kube-apiserver", c.config.APIServerFlags, c.apiServerFlags(etcd, port)...); err != nil {
		return err
	}
	if err := c.StartAPIServer(ctx); err != nil {
		return err
	}
	if !c.config.NoCRDs {
		if err := c.InstallCRDs(ctx); err != nil {
			return err
		}
	}
	return c.startControllers(ctx)
}

func (c *ControlPlane) apiServerFlags(etcd string, port int) []string {
	flags := []string{
		"--etcd-servers=" + etcd,
		"--bind-address=" + c.config.Address, "--advertise-address=" + c.config.Address, "--secure-port=" + strconv.Itoa(port),
		"--tls-cert-file=" + c.CertFile, "--tls-private-key-file=" + c.KeyFile,
		"--token-auth-file=" + c.path(tokenFile), "--authorization-mode=Node,RBAC",
		"--service-account-issuer=" + Issuer,
		"--service-account-key-file=" + c.path(publicKeysFile),
		"--service-account-signing-key-file=" + c.path(signingKeyFile),
		"--service-cluster-ip-range=" + ServiceRange, "--allow-privileged=true",
	}
	if net.ParseIP(c.config.Address).IsLoopback() {
		// A loopback address is not a valid endpoint of the kubernetes Service.
		flags = append(flags, "--endpoint-reconciler-type=none")
	}
	return flags
}

func (c *ControlPlane) startControllers(ctx context.Context) (err error) {
	common := []string{"--kubeconfig=" + c.Kubeconfig, "--leader-elect=false", "--secure-port=0"}
	if c.config.ControllerManager {
		flags := append([]string{"--root-ca-file=" + c.CertFile, "--kube-api-qps=200", "--kube-api-burst=200"}, common...)
		if c.ControllerManager, err = c.run(ctx, "kube-controller-manager", c.config.ControllerManagerFlags, flags...); err != nil {
			return err
		}
	}
	if c.config.Scheduler {
		_, err = c.run(ctx, "kube-scheduler", nil, common...)
	}
	return err
}

func (c *ControlPlane) run(ctx context.Context, tool string, extra []string, flags ...string) (*process.Process, error) {
	path, err := tools.Find(ctx, tool)
	if err != nil {
		return nil, err
	}
	p := &process.Process{Argv: slices.Concat(c.config.Prefix, []string{path}, flags, extra), LogFile: c.path(tool + ".log")}
	c.processes = append(c.processes, p)
	return p, p.Start()
}

func (c *ControlPlane) path(name string) string { return filepath.Join(c.Dir, name) }

// StopAPIServer kills the API server. etcd keeps its data.
func (c *ControlPlane) StopAPIServer() { c.APIServer.Kill() }

// StartAPIServer starts the API server, if it is stopped, and waits until it is ready.
func (c *ControlPlane) StartAPIServer(ctx context.Context) error {
	if err := c.APIServer.Start(); err != nil {
		return err
	}
	return c.APIServer.Await(ctx, func() error {
		if err := c.Client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error(); err != nil {
			return err
		}
		// The API server makes its namespaces in the background, this one last.
		_, err := c.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
}

// Close ends every process and removes Dir.
func (c *ControlPlane) Close() {
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
	}
	_ = os.RemoveAll(c.Dir)
}
