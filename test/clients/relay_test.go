package clients

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// oldClients are from before Pod Identity.
func oldClients(t *testing.T) []client {
	t.Helper()
	must, sets := s.For(t), map[string]string{}
	for _, set := range []string{"old-clients", "old-js", "debian-sdks"} {
		dir, err := tools.Install(t.Context(), set)
		must.Succeed(err)
		sets[set] = dir
	}
	gosdks, err := tools.BuildStatic(t.Context(), "./test/clients/old/oldgosdks")
	must.Succeed(err)
	bin, debian := filepath.Join(sets["old-clients"], "bin"), filepath.Join(sets["debian-sdks"], "usr")
	gems, err := filepath.Glob(debian + "/share/rubygems-integration/all/gems/*/lib")
	must.Succeed(err)
	python, node, modules := []string{bin + "/python", "old/client.py"}, tools.Path(t, "node"), []string{"NODE_PATH=" + sets["old-js"] + "/node_modules"}
	return []client{
		{name: "botocore-1.21", argv: python},
		{name: "botocore-1.29", argv: python, env: []string{"PYTHONPATH=" + debian + "/lib/python3/dist-packages"}},
		{name: "go-v1-1.44", argv: []string{gosdks, "go-v1"}},
		{name: "go-v2-1.17", argv: []string{gosdks, "go-v2"}},
		{name: "js-v2-2.1300", argv: []string{node, "js/client.js", "v2"}, env: modules},
		{name: "js-v3-3.300", argv: []string{node, "js/client.js", "v3"}, env: modules},
		// This one knows no credential URL at all, and needs the file that the docs give.
		{name: "ruby-3.168", argv: []string{"sh", "-c", `PATH="$0:$PATH" exec ruby old/client.rb`, bin}, env: []string{
			"RUBYLIB=" + strings.Join(append(gems, debian+"/lib/ruby/vendor_ruby"), ":"), "AWS_CONFIG_FILE=old/ruby-config",
		}},
	}
}

// relayedPod runs the relay that the webhook added, from the binary of a release.
type relayedPod struct {
	pod
	relay *process.Process
	// sidecar is the relay's container, which has the token.
	sidecar *stack.Workload
}

func startRelay(t *testing.T, agent *stack.Agent, spec *corev1.Pod) relayedPod {
	t.Helper()
	must := s.For(t)
	admitted := must.Pod(spec)
	inner := admitted.DeepCopy()
	if inner.Spec.Containers = inner.Spec.InitContainers; len(inner.Spec.Containers) != 1 {
		t.Fatalf("the pod has the init containers %v", inner.Spec.Containers)
	}
	p := relayedPod{pod: pod{must.Workload(admitted), t, agent}, sidecar: must.Workload(inner)}
	binary, err := tools.BuildStatic(t.Context(), "./cmd/podcreds-agent")
	must.Succeed(err)
	// Pods share the loopback address here, and so do the agents of all nodes.
	port, err := process.Port()
	must.Succeed(err)
	address, header := fmt.Sprint("127.0.0.1:", port), podidentity.EnvToken+"="+string(admitted.UID)
	p.Env = append(p.Env, header, podidentity.EnvFullURI+"="+strings.Replace(p.Getenv(podidentity.EnvFullURI), podidentity.RelayAddress, address, 1))
	p.sidecar.Env = append(p.sidecar.Env, header, "PODCREDS_ADDRESS="+address)
	if agent != nil {
		p.sidecar.Env = append(p.sidecar.Env, podidentity.EnvFullURI+"="+agent.URL)
	}
	container := inner.Spec.Containers[0]
	p.relay = &process.Process{Argv: append([]string{binary}, container.Command[1:]...), Env: p.sidecar.Env, LogFile: filepath.Join(t.TempDir(), "log")}
	must.Succeed(p.relay.Start())
	t.Cleanup(func() {
		must.Succeed(p.relay.Stop())
		log := p.relay.Logs()
		if slices.ContainsFunc(append(s.AWS.Secrets(), string(admitted.UID)), func(secret string) bool { return strings.Contains(log, secret) }) {
			t.Error("the relay's log holds a secret")
		}
	})
	_, err = p.sidecar.Run(t.Context(), binary, container.StartupProbe.Exec.Command[1:]...)
	must.Succeed(err)
	return p
}

// load sends the relay requests, and checks its memory.
func (p relayedPod) load() {
	must := s.For(p.t)
	before, err := p.relay.CPU()
	must.Succeed(err)
	const requests = 2000
	request, err := http.NewRequestWithContext(p.t.Context(), http.MethodGet, p.Getenv(podidentity.EnvFullURI), http.NoBody)
	must.Succeed(err)
	request.Header.Set("Authorization", string(p.Pod.UID))
	for range requests {
		response, err := http.DefaultClient.Do(request)
		must.Succeed(err)
		if response.Body.Close(); response.StatusCode != http.StatusOK {
			p.t.Fatal(response.Status)
		}
	}
	after, cpuErr := p.relay.CPU()
	peak, peakErr := p.relay.Memory(process.PeakResident)
	own, ownErr := p.relay.Memory(process.Anonymous)
	must.Succeed(errors.Join(cpuErr, peakErr, ownErr))
	p.t.Logf("CPU: %s before, then %s a request. Resident: %.1f MiB at most, %.1f MiB without the binary", before, (after-before)/requests, float64(peak)/(1<<20), float64(own)/(1<<20))
	// How much of the binary is mapped depends on the kernel, which shares those pages and can drop them.
	if own > 8<<20 {
		p.t.Error("the latter is over 8 MiB")
	}
}

func TestOldClientsNeedTheRelay(t *testing.T) {
	t.Parallel()
	must, clients, direct := s.For(t), oldClients(t), newPod(t, nil)
	direct.associate()
	spec := stack.NewPod(direct.Pod.Namespace, "relayed", account)
	spec.Annotations, spec.Spec.NodeName = map[string]string{"podcreds.io/relay": "true"}, direct.agent.Node
	p := startRelay(t, direct.agent, spec)
	first := p.exchangeOf(p.CallerIdentity(t.Context()))
	must.Succeed(p.sidecar.RotateTokens(t.Context()))

	var failing sync.WaitGroup
	defer failing.Wait()
	for _, c := range clients {
		call := c.start(t, direct.Workload)
		failing.Go(func() {
			if identity, err := call(); err == nil {
				t.Errorf("%s gets %s without the relay", c.name, identity)
			}
		})
	}
	failing.Wait()
	wait.For(t, "credentials from the new token", func() error {
		if time.Sleep(time.Second); p.exchangeOf(p.CallerIdentity(t.Context())).TokenID == first.TokenID {
			return errors.New("they are from the old one")
		}
		return nil
	})
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) { pod{p.Workload, t, p.agent}.exchangeOf(c.start(t, p.Workload)()) })
	}
	p.load()
	p.agent.Kill()
	p.exchangeOf(p.CallerIdentity(t.Context()))
}

func TestRelayOnFargateAppliesTheTargetRoleAndPolicy(t *testing.T) {
	t.Parallel()
	must := s.For(t)
	namespace := must.Namespace(nil)
	source := s.AWS.PutRole(awsemu.Role{ARN: namespace + "-source", TrustAccounts: []string{namespace + "/" + account}, TrustAudience: podidentity.Audience})
	target := s.AWS.PutRole(awsemu.Role{ARN: namespace + "-target", TrustRoles: []string{source}})
	const policy = `{"Statement":[{"Effect":"Allow","Action":"sts:*","Resource":"*"}]}`
	must.Account(namespace, account, nil)
	must.Apply(fmt.Sprintf(`{apiVersion: podcreds.io/v1alpha1, kind: Association, metadata: {namespace: %s, name: %s}, spec: {roleArn: %q, targetRoleArn: %q, policy: %q}}`,
		namespace, account, source, target, policy))
	spec := stack.NewPod(namespace, "app", account)
	spec.Spec.SchedulerName = "fargate-scheduler"
	p := startRelay(t, nil, spec)
	identity, err := p.CallerIdentity(t.Context())
	if err != nil || identity.Role() != namespace+"-target" {
		t.Fatalf("%s, %v", identity, err)
	}
	p.load()
	var sessions []awsemu.Session
	for _, call := range s.AWS.Calls(awsemu.AssumeRole) {
		if session, ok := s.AWS.Session(call.AccessKeyID); ok && session.ARN() == string(identity) {
			sessions = append(sessions, session)
		}
	}
	if len(sessions) == 0 || sessions[0].Policy != policy {
		t.Errorf("the target role's sessions are %v", sessions)
	}
}

func TestTheDocsGiveRubysFile(t *testing.T) {
	file, err := os.ReadFile("old/ruby-config")
	page, pageErr := os.ReadFile("../../docs/clients.md")
	if err != nil || pageErr != nil || !strings.Contains(string(page), string(file)) {
		t.Errorf("docs/clients.md lacks old/ruby-config: %v", errors.Join(err, pageErr))
	}
}
