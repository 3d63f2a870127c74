// Command demo tells five stories with the real agent and webhook on their default flags, a real
// control plane and emulated AWS, all on loopback. It fails if one ends wrongly.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"time"

	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
)

const delay = 3 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	fmt.Println("Starting a Kubernetes control plane, the AWS emulator, the agent and the webhook.")
	fmt.Println("The first run installs and compiles them, which takes a few minutes.")
	if _, err := tools.BuildStatic(ctx, stack.Whoami); err != nil {
		return err
	}
	s, err := stack.Start(ctx, stack.Config{
		ControlPlane: controlplane.Config{ControllerManager: true, ControllerManagerFlags: []string{"--controllers=replicaset"}},
		Agent:        &stack.Options{},
		Webhook:      &stack.Options{},
		Managed:      true,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close()) }()

	for i, story := range stories() {
		fmt.Printf("\n%d. %s\n", i+1, story.title)
		if err := s.CreateNamespace(ctx, story.namespace, story.labels); err != nil {
			return err
		}
		scene := &scene{Stack: s, namespace: story.namespace, began: time.Now()}
		err := story.play(ctx, scene)
		scene.print()
		if err != nil {
			return err
		}
	}
	return nil
}
