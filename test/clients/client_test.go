// Package clients runs real AWS clients, unchanged, against the agent.
package clients

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
)

type client struct {
	name string
	argv []string
	// env is what the client needs to find its libraries.
	env []string
	// oneShot clients are a new process for each call. The others answer each line of input.
	oneShot bool
	// showsMessage is set if the client's error includes the agent's.
	showsMessage bool
}

func allClients(t *testing.T) []client {
	t.Helper()
	must := s.For(t)
	python, err := tools.Install(t.Context(), "clients")
	must.Succeed(err)
	js, err := tools.Install(t.Context(), "js")
	must.Succeed(err)
	gosdks, err := tools.BuildStatic(t.Context(), "./test/clients/gosdks")
	must.Succeed(err)
	node, modules := tools.Path(t, "node"), []string{"NODE_PATH=" + filepath.Join(js, "node_modules")}
	return []client{
		{name: "aws-cli", argv: []string{tools.Path(t, "aws"), "sts", "get-caller-identity", "--query=Arn", "--output=text"}, oneShot: true, showsMessage: true},
		{name: "boto3", argv: []string{filepath.Join(python, "bin", "python"), "python/client.py"}, showsMessage: true},
		{name: "go-v2", argv: []string{gosdks, "go-v2"}, showsMessage: true},
		{name: "go-v1", argv: []string{gosdks, "go-v1"}},
		{name: "js-v3", argv: []string{node, "js/client.js", "v3"}, env: modules},
		{name: "js-v2", argv: []string{node, "js/client.js", "v2"}, env: modules},
		{name: "minio-go", argv: []string{gosdks, "minio-go"}},
	}
}

// call makes one call with a client, which keeps its credentials between calls as in a real program.
type call func() (stack.Identity, error)

// start runs the client in a pod until the test ends. It makes no request before the first call.
func (c client) start(t *testing.T, w *stack.Workload) call {
	t.Helper()
	if c.oneShot {
		return func() (stack.Identity, error) {
			arn, err := w.Run(t.Context(), c.argv[0], c.argv[1:]...)
			return stack.Identity(arn), err
		}
	}
	must, cmd := s.For(t), w.Command(t.Context(), c.argv[0], c.argv[1:]...)
	var stderr strings.Builder
	cmd.Env, cmd.Stderr = slices.Concat(c.env, cmd.Env), &stderr
	input, err := cmd.StdinPipe()
	must.Succeed(err)
	output, err := cmd.StdoutPipe()
	must.Succeed(err)
	must.Succeed(cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the test's context has killed it
		if t.Failed() {
			t.Log(stderr.String())
		}
	})
	lines := bufio.NewScanner(output)
	if !lines.Scan() || lines.Text() != "ready" {
		t.Fatalf("%s did not start: %q", c.name, lines.Text())
	}
	return func() (stack.Identity, error) {
		if _, err := io.WriteString(input, "\n"); err != nil || !lines.Scan() {
			t.Errorf("%s has ended", c.name)
			return "", cmp.Or(err, lines.Err(), io.ErrUnexpectedEOF)
		}
		return parseAnswer(lines.Text())
	}
}

func parseAnswer(line string) (stack.Identity, error) {
	status, text, _ := strings.Cut(line, " ")
	switch session, isKey := s.AWS.Session(text); {
	case status == "error":
		return "", errors.New(text)
	case status != "ok":
		return "", fmt.Errorf("unexpected output %q", line)
	case isKey:
		return stack.Identity(session.ARN()), nil
	}
	return stack.Identity(text), nil
}
