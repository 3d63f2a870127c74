// Package stack runs podcreds on loopback: a real control plane, the AWS
// emulator, and the real agent and webhook binaries. There is no kubelet, so a
// pod is an object, and Workload does for it what the kubelet would.
//
//	s := stack.New(t, stack.Config{Agent: &stack.Options{}, Webhook: &stack.Options{}})
//	must := s.For(t)
//	ns := must.Namespace(nil)
//	s.AWS.Associate(ns, "app", "my-role")
//	must.Account(ns, "app", nil)
//	pod := must.Pod(stack.NewPod(ns, "app-0", "app"))
//	identity, err := must.Workload(pod).CallerIdentity(t.Context())
//
// Methods return errors, so that the demo and benchmarks can use them. For
// gives the common ones in a form that fails a test.
package stack

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/process"
)

const (
	// Node is where NewPod's pods and the first agent run.
	Node = "node-1"
	// Namespace is where podcreds is installed.
	Namespace = "kube-system"
	// WebhookRole is the webhook's IAM role, which may List and Describe associations.
	WebhookRole = "podcreds-webhook"
	// AgentUser has the rights that the chart gives the agent.
	AgentUser = "podcreds-agent"
	// WebhookUser may do everything; the end-to-end tests check the webhook's real rights.
	WebhookUser = "podcreds-webhook"
)

const agentRights = `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: stack-agent}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
- {apiGroups: [podcreds.io], resources: [associations, clusterassociations, mirroredassociations], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [podcreds-webhook], verbs: [get]}
- {nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: stack-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stack-agent}
subjects: [{apiGroup: rbac.authorization.k8s.io, kind: User, name: ` + AgentUser + `}]
`

// Config says which parts to start. StartAgent and StartWebhook add more later.
type Config struct {
	ControlPlane controlplane.Config
	// AWS changes the emulator's settings before any program starts.
	AWS func(*awsemu.Settings)
	// Agent and Webhook start that program unless nil. The webhook is also registered.
	Agent, Webhook *Options
	// Managed registers the stand-in for the managed webhook.
	Managed bool
}

// Stack is a running installation.
type Stack struct {
	*controlplane.ControlPlane
	AWS    *awsemu.Emulator
	AWSURL string
	// AgentURL is the credential endpoint of Node, which webhooks put into pods.
	AgentURL string
	// Agent and Webhook are those of Config.
	Agent   *Agent
	Webhook *Webhook

	agentPort int
	serial    atomic.Int64

	mu       sync.Mutex
	programs []*Program
	closers  []func()
}

// New starts a stack that ends with the test. The test fails if a program
// reports a data race or panics, and a failed test shows the end of each log.
func New(t testing.TB, config Config) *Stack {
	t.Helper()
	s, err := Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.Tails())
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return s
}

// Main is a TestMain body: it shares one stack, stored in *shared, between a package's tests.
func Main(m *testing.M, config Config, shared **Stack) int {
	s, err := Start(context.Background(), config)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	*shared = s
	code := m.Run()
	if code != 0 {
		fmt.Fprintln(os.Stderr, s.Tails())
	}
	if err := s.Close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}

// Start starts a stack and waits until it is ready. ctx bounds only the start.
func Start(ctx context.Context, config Config) (*Stack, error) {
	config.ControlPlane.Users = slices.Concat(config.ControlPlane.Users, []controlplane.User{
		{Name: AgentUser}, {Name: WebhookUser, Groups: []string{"system:masters"}},
	})
	plane, err := controlplane.Start(ctx, config.ControlPlane)
	if err != nil {
		return nil, err
	}
	s := &Stack{ControlPlane: plane}
	if err := s.start(ctx, config); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Stack) start(ctx context.Context, config Config) (err error) {
	s.AWS = awsemu.New(awsemu.Config{Issuer: controlplane.Issuer, Keys: s.PublicKeys})
	s.AWS.PutRole(awsemu.Role{ARN: WebhookRole, Allow: []string{awsemu.ListAssociations, awsemu.DescribeAssociation}})
	if config.AWS != nil {
		s.AWS.Set(config.AWS)
	}
	server := httptest.NewServer(s.AWS)
	s.onClose(func() {
		server.CloseClientConnections()
		server.Close()
	})
	s.AWSURL = server.URL

	if s.agentPort, err = process.Port(); err != nil {
		return err
	}
	s.AgentURL = credentialsURL(s.agentPort)
	if err := errors.Join(s.Apply(ctx, []byte(agentRights)), s.CreateNode(ctx, Node)); err != nil {
		return err
	}
	if config.Managed {
		if err := s.startManaged(ctx); err != nil {
			return err
		}
	}
	if config.Agent != nil {
		if s.Agent, err = s.StartAgent(ctx, *config.Agent); err != nil {
			return err
		}
	}
	if config.Webhook == nil {
		return nil
	}
	if s.Webhook, err = s.StartWebhook(ctx, *config.Webhook); err != nil {
		return err
	}
	return s.Register(ctx, s.Webhook.Configuration())
}

// AWSEnv returns the variables that keep an SDK on the emulator.
func (s *Stack) AWSEnv() []string {
	return []string{
		"AWS_REGION=" + awsemu.Region, "AWS_ENDPOINT_URL=" + s.AWSURL,
		// The Go SDK's web identity provider overlooks the general variable.
		"AWS_ENDPOINT_URL_STS=" + s.AWSURL,
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=" + s.AWSURL, "AWS_EC2_METADATA_DISABLED=true",
		// The emulator refuses to tunnel, so a client that overlooks these still stays on loopback.
		"HTTPS_PROXY=" + s.AWSURL, "NO_PROXY=127.0.0.1,localhost",
	}
}

// Name returns a name that this stack has not used.
func (s *Stack) Name(prefix string) string { return fmt.Sprintf("%s-%d", prefix, s.serial.Add(1)) }

func (s *Stack) mkdir(prefix string) (string, error) {
	dir := filepath.Join(s.Dir, s.Name(prefix))
	return dir, os.Mkdir(dir, 0o700)
}

func (s *Stack) onClose(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closers = append(s.closers, f)
}

// Programs returns every agent and webhook that was started.
func (s *Stack) Programs() []*Program {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.programs)
}

// Tails returns the end of every program's log.
func (s *Stack) Tails() string {
	var tails strings.Builder
	for _, p := range s.Programs() {
		fmt.Fprintf(&tails, "--- %s\n%s\n", p.Name, p.Tail(20))
	}
	return tails.String()
}

// Close ends everything. It returns an error if a program reported a data race or panicked.
func (s *Stack) Close() error {
	var errs []error
	for _, p := range s.Programs() {
		p.Kill()
		errs = append(errs, p.crash())
	}
	for _, f := range slices.Backward(s.closers) {
		f()
	}
	s.ControlPlane.Close()
	return errors.Join(errs...)
}
