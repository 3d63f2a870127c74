package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
)

// withProcesses is the playground that needs no root. podcreds and the pods are processes on loopback.
func withProcesses(ctx context.Context, command []string) (err error) {
	fmt.Fprintln(os.Stderr, starting)
	found, err := programs(ctx)
	if err != nil {
		return err
	}
	agent, err := tools.Build(ctx, "./cmd/podcreds-agent")
	if err != nil {
		return err
	}
	// Pods inherit it.
	if err := os.Setenv("PATH", filepath.Dir(found["aws"])+":"+os.Getenv("PATH")); err != nil {
		return err
	}
	s, err := stack.Start(ctx, stack.Config{
		ControlPlane: controlplane.Config{
			ControllerManager: true, Scheduler: true,
			APIServerFlags: []string{"--kubelet-preferred-address-types=InternalIP"},
			// The node sends no heartbeats.
			ControllerManagerFlags: []string{"--controllers=*,-node-lifecycle-controller"},
		},
		Agent: &stack.Options{}, Webhook: &stack.Options{Flags: []string{"--agent-image=podcreds"}}, Managed: true,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	stop, err := startKubelet(ctx, s, agent)
	if err != nil {
		return err
	}
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	user := &session{
		plane: s.ControlPlane, aws: s.AWS, kind: "and its pods are processes of this machine",
		apiURL: s.URL, awsURL: "http://" + listener.Addr().String(), programs: found,
	}
	go user.serveAWS(listener)
	return user.open(ctx, command)
}
