package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"podcreds.io/podcreds/test/eks"
	"podcreds.io/podcreds/test/nodes"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// The real kubelets run in a network with no route in or out, so this program runs
// twice. The outer one listens on the user's loopback, and passes each connection to
// the inner one through a Unix socket. The two share these files in the rig's directory.
const (
	handoverFile = "handover.json"
	stopFile     = "stop"
)

// handover is what the outer program has prepared.
type handover struct {
	// API and AWS are loopback addresses, and the same in both networks.
	API, AWS string
	Programs map[string]string
	// Clients holds the AWS CLI that pods run.
	Clients string
}

func inRig(name string) string { return filepath.Join(nodes.Dir(), name) }

// withKubelets is the playground for root: the chart, on a real kubelet.
func withKubelets(ctx context.Context, command []string) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, filepath.Join(root, "test", "nodes", "packages.sh")).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: or do without, with --kubelets=false: %w", bytes.TrimSpace(out), err)
	}
	code := nodes.Main(func(context.Context) error { return outside(ctx) }, func() int {
		err := inside(ctx, command)
		if _, said := errors.AsType[exitCode](err); err == nil || errors.Is(err, context.Canceled) {
			return 0
		} else if !said {
			fmt.Fprintln(os.Stderr, "playground:", err)
		}
		return 1
	})
	if code != 0 {
		return exitCode(code)
	}
	return nil
}

// outside leaves its listeners open for as long as the program runs.
func outside(ctx context.Context) (err error) {
	fmt.Fprintln(os.Stderr, starting)
	var h handover
	if h.Programs, err = programs(ctx); err != nil {
		return err
	}
	if h.Clients, err = tools.Install(ctx, "clients"); err != nil {
		return err
	}
	if err := eks.BuildImage(ctx); err != nil {
		return err
	}
	for name, address := range map[string]*string{"api": &h.API, "aws": &h.AWS} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		*address = listener.Addr().String()
		go forward(context.WithoutCancel(ctx), listener, "unix", inRig(name))
	}
	// A signal for this process alone does not reach the inner one.
	context.AfterFunc(ctx, func() { _ = os.WriteFile(inRig(stopFile), nil, 0o600) })
	data, err := json.Marshal(h)
	return errors.Join(err, os.WriteFile(inRig(handoverFile), data, 0o600))
}

// inside need close nothing: the rig ends with it.
func inside(ctx context.Context, command []string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for wait.Sleep(ctx, 200*time.Millisecond) == nil {
			if _, err := os.Stat(inRig(stopFile)); err == nil {
				return
			}
		}
	}()
	var h handover
	data, err := os.ReadFile(inRig(handoverFile))
	if err := errors.Join(err, json.Unmarshal(data, &h)); err != nil {
		return err
	}
	c, err := install(ctx, h.Clients)
	if err != nil {
		return errors.Join(err, ctx.Err())
	}
	user := &session{
		plane: c.ControlPlane, aws: c.AWS, kind: "with the chart on a real kubelet",
		apiURL: "https://" + h.API, awsURL: "http://" + h.AWS, programs: h.Programs,
	}
	toAPI := func(listener net.Listener) {
		forward(context.WithoutCancel(ctx), listener, "tcp", strings.TrimPrefix(c.URL, "https://"))
	}
	for _, door := range []struct {
		network, address string
		serve            func(net.Listener)
	}{{"unix", inRig("api"), toAPI}, {"tcp", h.API, toAPI}, {"unix", inRig("aws"), user.serveAWS}, {"tcp", h.AWS, user.serveAWS}} {
		listener, err := new(net.ListenConfig).Listen(ctx, door.network, door.address)
		if err != nil {
			return err
		}
		go door.serve(listener)
	}
	return user.open(ctx, command)
}

func install(ctx context.Context, clients string) (*eks.Cluster, error) {
	root, err := tools.Root()
	if err != nil {
		return nil, err
	}
	c, err := eks.Start(ctx)
	if err != nil {
		return nil, err
	}
	node, err := c.NewNode(ctx, nodes.NodeConfig{CNI: true, KubeProxy: true})
	if err != nil {
		return nil, err
	}
	if err := errors.Join(lendPrograms(ctx, c, clients), node.Join(ctx)); err != nil {
		return nil, err
	}
	c.GrantWebhook()
	_, err = c.Helm(ctx, filepath.Join(root, "deploy", "chart"), "--wait")
	return c, err
}

// forward joins each connection to a new one at the address, until the listener closes.
func forward(ctx context.Context, listener net.Listener, network, address string) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go stack.Join(ctx, client, network, address)
	}
}
