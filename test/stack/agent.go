package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/process"
)

// Agent is a running `podcreds-agent server`.
type Agent struct {
	*Program
	// URL is its credential endpoint, and Address that URL's host and port.
	URL, Address string
	StateDir     string
	Node         string
}

func credentialsURL(port int) string { return loopbackURL(port) + "/v1/credentials" }

// StartAgent starts an agent. Every agent of Node listens at AgentURL, as in an
// upgrade. Tests that want an agent to themselves give it a node of its own.
func (s *Stack) StartAgent(ctx context.Context, o Options) (*Agent, error) {
	p, err := s.newProgram("agent", cmp.Or(o.User, AgentUser), o)
	if err != nil {
		return nil, err
	}
	var port, probePort, metricsPort int
	if err := process.Ports(&port, &probePort, &metricsPort); err != nil {
		return nil, err
	}
	a := &Agent{Program: p, Node: cmp.Or(o.Node, Node), StateDir: filepath.Join(p.Dir, "state")}
	if a.Node == Node {
		port = s.agentPort
	}
	if err := s.CreateNode(ctx, a.Node); err != nil {
		return nil, err
	}
	if err := os.Mkdir(a.StateDir, 0o700); err != nil {
		return nil, err
	}
	a.URL, a.Address = credentialsURL(port), fmt.Sprintf("127.0.0.1:%d", port)
	p.ProbeURL, p.MetricsURL = loopbackURL(probePort), loopbackURL(metricsPort)
	p.ready = func(ctx context.Context) error {
		_, err := Get(ctx, p.ProbeURL+"/readyz")
		return err
	}

	p.Env = append(p.Env, "NODE_NAME="+a.Node, "PODCREDS_STATE_DIR="+a.StateDir)
	args := []string{
		"server", "--bind-hosts=127.0.0.1", fmt.Sprint("--port=", port), fmt.Sprint("--probe-port=", probePort),
		"--metrics-address=127.0.0.1", fmt.Sprint("--metrics-port=", metricsPort),
	}
	if !o.NoEKS {
		// The metadata service is the emulator's.
		p.Env = append(p.Env, "AWS_EC2_METADATA_DISABLED=false")
		args = append(args, "--cluster-name="+awsemu.Cluster)
	}
	return a, s.launch(ctx, p, "./cmd/podcreds-agent", args, o)
}

// Reply is the agent's answer: credentials, or a code and a message.
type Reply struct {
	Status int         `json:"-"`
	Header http.Header `json:"-"`
	Body   string      `json:"-"`

	AccessKeyID     string `json:"AccessKeyId"`
	SecretAccessKey string
	Token           string
	AccountID       string `json:"AccountId"`
	Expiration      time.Time

	Code    string `json:"code"`
	Message string `json:"message"`
}

// OK reports whether the reply holds credentials.
func (r Reply) OK() bool { return r.Status == http.StatusOK }

// String leaves out the secrets.
func (r Reply) String() string {
	if r.OK() {
		return fmt.Sprintf("200 %s until %s", r.AccessKeyID, r.Expiration.Format(time.RFC3339))
	}
	return fmt.Sprintf("%d %s", r.Status, r.Body)
}

// Client makes raw credential requests.
type Client struct {
	URL  string
	HTTP *http.Client
}

// Fetch makes one request on a new connection. An empty token sends no Authorization header.
func (a *Agent) Fetch(ctx context.Context, token string) (Reply, error) {
	return Client{a.URL, oneShot}.Fetch(ctx, token)
}

// From returns a client that keeps its connections, and makes them from a
// loopback address such as 127.0.1.7, as each pod has an address of its own.
func (a *Agent) From(source string) Client {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	return Client{a.URL, &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext, MaxIdleConnsPerHost: 256}}}
}

// Source returns the nth of 62,500 loopback addresses, for From.
func Source(n int) string { return fmt.Sprintf("127.1.%d.%d", n/250%250, n%250+1) }

// Fetch makes one request. A refusal is a Reply, not an error.
func (c Client) Fetch(ctx context.Context, token string) (Reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URL, nil)
	if err != nil {
		return Reply{}, err
	}
	if token != "" {
		request.Header.Set("Authorization", token)
	}
	response, err := c.HTTP.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Reply{}, err
	}
	reply := Reply{Status: response.StatusCode, Header: response.Header, Body: string(body)}
	if err := json.Unmarshal(body, &reply); err != nil && reply.OK() {
		return reply, fmt.Errorf("the credentials are not JSON: %w", err)
	}
	return reply, nil
}
