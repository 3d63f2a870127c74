// Package client asks for credentials from inside a wired container, as an SDK would.
package client

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"podcreds.io/podcreds/agent/endpoint"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/settings"
)

const (
	// A node whose agent has not run yet lacks the address, and a dial may then go unanswered.
	dialTimeout  = 2 * time.Second
	maxBodyBytes = 16 << 10
)

// Client is safe for concurrent use.
type Client struct {
	url string
	// header is sent where there is no tokenFile.
	tokenFile, header string
	http              *http.Client
}

// FromEnv reads the container's variables.
func FromEnv() (*Client, error) {
	c := &Client{url: settings.Env(podidentity.EnvFullURI), tokenFile: settings.Env(podidentity.EnvTokenFile), header: settings.Env(podidentity.EnvToken)}
	if c.url == "" || c.tokenFile == "" && c.header == "" {
		return nil, fmt.Errorf("this container is not wired: %s and %s must be set", podidentity.EnvFullURI, podidentity.EnvTokenFile)
	}
	// No proxy and no redirect: either would show the token to someone else.
	c.http = &http.Client{
		Transport:     &http.Transport{DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c, nil
}

// Token reads the token anew, since the kubelet rotates it.
func (c *Client) Token() (string, error) {
	if c.tokenFile == "" {
		return c.header, nil
	}
	token, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return "", fmt.Errorf("read the token: %w", err)
	}
	return strings.TrimSpace(string(token)), nil
}

// Answer is what the endpoint said.
type Answer struct {
	Status int
	// Body holds credentials if Status is 200.
	Body []byte
}

// Refuse returns an answer such as the agent gives when it has no credentials.
func Refuse(status int, cause report.Cause, message string) Answer {
	body, _ := json.Marshal(endpoint.ErrorBody{Code: cause, Message: message}) // A struct of strings always encodes.
	return Answer{Status: status, Body: body}
}

// Refusal says why there are no credentials. It does not pass on plain text,
// as the AWS agent's errors are, since that may quote the request.
func (a Answer) Refusal() (body endpoint.ErrorBody) {
	if json.Unmarshal(a.Body, &body) != nil || body.Code == "" {
		return endpoint.ErrorBody{Code: report.Cause(fmt.Sprint("HTTP ", a.Status)), Message: "the endpoint answers " + http.StatusText(a.Status)}
	}
	return body
}

// Fetch makes one request. An error means that there was no answer.
func (c *Client) Fetch(ctx context.Context) (Answer, error) {
	token, err := c.Token()
	if err != nil {
		return Answer{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, http.NoBody)
	if err != nil {
		return Answer{}, fmt.Errorf("%s: %w", podidentity.EnvFullURI, err)
	}
	request.Header.Set("Authorization", token)
	response, err := c.http.Do(request)
	if err != nil {
		return Answer{}, fmt.Errorf("no agent answers on this node: %w%s", err, report.Tag(report.NoAnswer))
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
	if err != nil {
		return Answer{}, fmt.Errorf("read the agent's answer: %w", err)
	}
	return Answer{Status: response.StatusCode, Body: body}, nil
}
