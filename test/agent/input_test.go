package agent_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// send writes bytes that an HTTP client would refuse to, and returns all of the answer.
func send(t *testing.T, address, request string) string {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(wait.Deadline))
	// The agent may answer and close before it has read everything.
	_, _ = io.WriteString(conn, request)
	answer, _ := io.ReadAll(conn)
	return string(answer)
}

func get(path, authorization string) string {
	return "GET " + path + " HTTP/1.1\r\nHost: agent\r\nConnection: close\r\nAuthorization:" + authorization + "\r\n\r\n"
}

func TestRequestsAsClientsSendThem(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{})
	_, token := n.pod("app", "app-role")
	const path = "/v1/credentials"
	for name, c := range map[string]struct{ request, want string }{
		"bare":             {get(path, token), `200 OK.*"AccountId":"111122223333","Expiration":"[0-9-]+T[0-9:]{8}Z"`},
		"Bearer":           {get(path, " Bearer "+token), "200 OK"},
		"bearer, spaces":   {get(path, " bearer   "+token+" \t"), "200 OK"},
		"trailing newline": {get(path, token+"\n"), "200 OK"},
		"query":            {get(path+"?x=1", token), "200 OK"},
		"no header":        {get(path, ""), `400 .*Content-Type: application/json\r.*"code":"MissingToken".*AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE`},
		"not a token":      {get(path, "\xff\xfe.."), `400 .*"code":"MalformedToken"`},
		"cut token":        {get(path, token[:200]), `400 .*"code":"MalformedToken"`},
		"long token":       {get(path, strings.Repeat("a", 9000)), `400 .*limit of 8 KiB`},
		"long header":      {get(path, strings.Repeat("a", 20_000)), "431 Request Header Fields Too Large"},
		"many headers":     {get(path, token+strings.Repeat("\r\nX: y", 4000)), "431 Request Header Fields Too Large"},
		"other path":       {get("/latest/meta-data/", token), `404 .*GET /v1/credentials`},
		"POST":             {"POST" + get(path, token)[3:], `405 .*GET /v1/credentials`},
		"not HTTP":         {"\x16\x03\x01\x02\x00\r\n\r\n", "400 Bad Request"},
	} {
		if answer := send(t, n.agent.Address, c.request); !regexp.MustCompile(`(?s)^HTTP/1.1 ` + c.want).MatchString(answer) {
			t.Errorf("%s: got %.40q, want %s", name, answer, c.want)
		}
	}
	if answer := send(t, n.agent.Address, "GET /v1/cred"); strings.Contains(answer, "200") {
		t.Errorf("a request that never ends got %.40q", answer)
	}
	n.expect(token, "app-role")
	if strings.Contains(n.agent.Logs(), token[100:140]) {
		t.Error("the log holds a token")
	}
}

func TestWrongSettingsAreAllNamed(t *testing.T) {
	t.Parallel()
	cmd := exec.Command(tools.Binary(t, "./cmd/podcreds-agent"), "server", "-c", "arn:aws:eks:us-west-2:1:cluster/x",
		"--port=http", "-b", "169.254.170.23,node", "--hold=10", "--endpoint=eks-auth", "--kubeconfig=/no/such/file", "-v", "loud")
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true", "PODCREDS_MAX_SERVICE_QPS=0", "PODCREDS_ROTATE_CREDENTIALS=maybe"}
	out, err := cmd.CombinedOutput()
	for _, want := range []string{
		"--cluster-name", "--port", `--bind-hosts: "node"`, "--hold", "--endpoint", "/no/such/file", "--verbosity",
		"--max-service-qps", "PODCREDS_ROTATE_CREDENTIALS", "AWS_REGION", "NODE_NAME",
	} {
		if err == nil || !strings.Contains(string(out), want) {
			t.Errorf("want a failure that names %s, got %v:\n%s", want, err, out)
		}
	}
}

func TestTheAWSAgentsFlagsWorkHoweverTheyAreTyped(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{
		Flags: []string{
			"--cluster-name= test\r\n", "--endpoint=" + shared.AWSURL + "\n", "--bind-hosts=127.0.0.1, LOCALHOST,", "-v", "TRACE",
			"--max-cache-size", " 10", "--max-service-qps", "5", "--rotate-credentials=FaLsE",
		},
		Env: []string{"AWS_REGION=US-WEST-2\n", "PODCREDS_MAX_CREDENTIAL_RETENTION_BEFORE_RENEWAL= 2S\r\n", "AWS_ENDPOINT_URL="},
	})
	_, token := n.pod("app", "app-role")
	n.expect(token, "app-role")
	n.awaitMetric("podcreds_agent_upstream_calls_total", func(calls int) bool { return calls > 2 }, "outcome=Served")
}

func TestItServesWithNoKubernetesAtAll(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{Env: []string{"KUBECONFIG=", "NODE_NAME="}})
	_, token := n.pod("app", "app-role")
	first := n.expect(token, "app-role")
	if n.expect(token, "app-role").AccessKeyID != first.AccessKeyID {
		t.Error("the credentials were not cached")
	}
}

func TestItSignsAsTheNodeThoughItsOwnPodIsWired(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "token")
	n := newNode(t, shared, stack.Options{Before: func(p *stack.Program) {
		shared.For(t).Succeed(os.WriteFile(file, []byte("token"), 0o600))
		p.Env = append(p.Env, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+shared.AgentURL, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE="+file,
			"AWS_ROLE_ARN="+awsemu.RoleARN("other"), "AWS_WEB_IDENTITY_TOKEN_FILE="+file)
	}})
	_, token := n.pod("app", "app-role")
	n.expect(token, "app-role")
	if asNode := shared.AWS.Count(func(c awsemu.Call) bool { return c.Namespace == n.namespace && c.Caller == awsemu.NodeRole }); asNode != 1 {
		t.Errorf("%d calls as the node, want 1", asNode)
	}
}

func TestAHybridNodesFileMayComeLateAndChange(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "credentials")
	n := newNode(t, shared, stack.Options{
		NoWait: true, Flags: []string{"--rotate-credentials=true", "--hold=1s", "--backfill-window=0s"},
		Env: []string{"AWS_SHARED_CREDENTIALS_FILE=" + file, "AWS_EC2_METADATA_DISABLED=true"},
	})
	write := func(role string) {
		s := shared.AWS.Login(role)
		n.Succeed(os.WriteFile(file, fmt.Appendf(nil, "[default]\r\naws_access_key_id = %s\r\naws_secret_access_key=%s \r\naws_session_token = %s\r\n",
			s.AccessKeyID, s.SecretAccessKey, s.SessionToken), 0o600))
	}
	_, token := n.pod("app", "app-role")
	n.awaitNotReady(file)
	n.await(token, "503 NodeCredentials")

	write(shared.AWS.PutRole(awsemu.Role{ARN: "node-without-the-action"}))
	n.await(token, "403 NodeRoleDenied")
	n.expect(token, "403 NodeRoleDenied", "Allow eks-auth:AssumeRoleForPodIdentity", "AWS request id")
	write(awsemu.NodeRole)
	n.await(token, "app-role")
	wait.For(t, "readiness", func() error { return n.agent.Ready(t.Context()) })
}

// probe runs the exec probe.
func (n *node) probe(args ...string) (string, error) {
	cmd := exec.Command(n.agent.Argv[0], append([]string{"probe"}, args...)...)
	cmd.Env = n.agent.Env
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// awaitNotReady waits for the readiness probe to fail with a reason, while the liveness probe passes.
func (n *node) awaitNotReady(reason string) {
	n.t.Helper()
	wait.For(n.t, "the reason "+reason, func() error {
		if out, err := n.probe(); err == nil || !strings.Contains(out, reason) {
			return fmt.Errorf("the probe says %q", out)
		}
		return nil
	})
	if out, err := n.probe("--live"); err != nil {
		n.t.Errorf("the liveness probe fails: %s", out)
	}
}

// occupy answers on a port as another program would.
func occupy(t *testing.T) (port int, leave func()) {
	t.Helper()
	port, err := process.Port()
	shared.For(t).Succeed(err)
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	shared.For(t).Succeed(err)
	server := &http.Server{Handler: http.NotFoundHandler()}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return port, func() { _ = server.Close() }
}

func TestTakenPorts(t *testing.T) {
	t.Parallel()
	credentials, leave := occupy(t)
	probes, _ := occupy(t)
	n := newNode(t, shared, stack.Options{NoWait: true, Flags: []string{fmt.Sprint("--port=", credentials), fmt.Sprint("--probe-port=", probes)}})
	n.agent.URL = fmt.Sprintf("http://127.0.0.1:%d/v1/credentials", credentials)
	_, token := n.pod("app", "app-role")
	n.awaitNotReady("standing by: another process holds 127.0.0.1")
	leave()
	t.Log("serving after", wait.For(t, "the takeover", func() error {
		_, err := n.agent.Fetch(t.Context(), token)
		return err
	}))
	n.expect(token, "app-role")
	if out, err := n.probe(); err != nil {
		t.Errorf("not ready with the health port taken: %s", out)
	}
	if warnings := strings.Count(n.agent.Logs(), `"WARN"`); warnings != 2 {
		t.Errorf("%d warnings, want one for each port:\n%s", warnings, n.agent.Logs())
	}
}

func TestAWrongClusterNameStallsARolloutAndAnOutageDoesNot(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{NoWait: true, Flags: []string{"--cluster-name=tset", "--hold=1s"}})
	n.awaitNotReady("EKS says that there is no such cluster (cause=WrongCluster)")
	_, token := n.pod("app", "app-role")
	n.expect(token, "503 WrongCluster", "cluster tset in us-west-2", "clusterName")

	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(silent.Close)
	// It returns once the agent is ready.
	newNode(t, shared, stack.Options{Flags: []string{"--cluster-name=tset"}, Env: []string{"AWS_ENDPOINT_URL_EKS=" + silent.URL}})
}
