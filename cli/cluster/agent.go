package cluster

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/settings"
)

const (
	askTimeout     = 10 * time.Second
	maxAnswerBytes = 64 << 10
)

// Ask returns an agent's view of itself and of one pod. It opens no local port.
// An agent that holds no credentials for the pod first tries once more to get some.
func (c *Client) Ask(ctx context.Context, agent *corev1.Pod, pod types.UID) (*report.Agent, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// The dialers take no context, so one that hangs is left behind until the command ends.
	done := make(chan Read[*report.Agent], 1)
	go func() { done <- Result(c.ask(ctx, agent, pod)) }()
	select {
	case answer := <-done:
		return answer.Value, answer.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("no answer by port-forward within %s", askTimeout)
	}
}

func (c *Client) ask(ctx context.Context, agent *corev1.Pod, pod types.UID) (*report.Agent, error) {
	connection, err := c.forward(agent)
	if err != nil {
		return nil, err
	}
	defer func() { _ = connection.Close() }()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()

	// The kubelet connects once it has both streams of a pair.
	var stream httpstream.Stream
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, probePort(agent))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		if stream, err = connection.CreateStream(headers); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+report.AgentPodPath+url.PathEscape(string(pod))+"?"+report.RecheckQuery, http.NoBody)
	if err != nil {
		return nil, err
	}
	request.Close = true
	if err := request.Write(stream); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReader(io.LimitReader(stream, maxAnswerBytes)), request)
	if err != nil {
		return nil, fmt.Errorf("nothing answers on the agent's probe port %s", probePort(agent))
	}
	defer func() { _ = response.Body.Close() }()
	answer := new(report.Agent)
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(answer) != nil || answer.Version == "" {
		return nil, fmt.Errorf("another program answers on the agent's probe port %s", probePort(agent))
	}
	return answer, nil
}

// forward dials as kubectl does: WebSocket, which passes most proxies, and else SPDY.
func (c *Client) forward(agent *corev1.Pod) (httpstream.Connection, error) {
	address := c.core.Post().Namespace(agent.Namespace).Resource("pods").Name(agent.Name).SubResource("portforward").URL()
	tunnel, err := portforward.NewSPDYOverWebsocketDialerForStreaming(address, c.config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(c.config)
	if err != nil {
		return nil, err
	}
	direct := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
	dialer := portforward.NewFallbackDialerForStreaming(tunnel, direct, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
	connection, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	// The dialer keeps only the text of the server's refusal.
	if err != nil && strings.Contains(err.Error(), " is forbidden: ") {
		return nil, &DeniedError{"create", "pods/portforward", agent.Namespace}
	}
	if err != nil {
		return nil, fmt.Errorf("the port-forward failed: %w", err)
	}
	return connection, nil
}

// probePort reads the port from the agent's own settings.
func probePort(agent *corev1.Pod) string {
	const flag = "probe-port"
	flags := pflag.NewFlagSet("agent", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	port := flags.String(flag, "2703", "")
	container := agent.Spec.Containers[0]
	for _, variable := range container.Env {
		if variable.Name == settings.Variable(flag) && variable.Value != "" {
			*port = variable.Value
		}
	}
	// An agent whose arguments do not parse is not running.
	_ = flags.Parse(slices.Concat(container.Command, container.Args))
	return strings.TrimSpace(*port)
}
