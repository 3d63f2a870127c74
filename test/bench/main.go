// Command bench measures the real binaries from outside, against a real API
// server and the emulator. Given the AWS programs, it runs them in turn with ours.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
)

// side is one set of programs. An empty path means that it was not given.
type side struct {
	ours           bool
	agent, webhook string
}

// bench is one run.
type bench struct {
	*stack.Stack
	ours, aws side
	rounds    int
	results   *results
}

// scenario gets a cluster of its own, since the big ones would weigh on the others.
type scenario struct {
	name string
	run  func(context.Context, *bench) error
	// controllers, unless nil, starts the controller manager with these flags.
	controllers []string
}

func scenarios() []scenario {
	return append([]scenario{
		{name: "agent", run: agentCosts},
		{name: "agent-latency", run: agentLatencies},
		{name: "agent-backfill", run: agentBackfill},
		{name: "agent-scale", run: agentScale},
		{name: "fleet", run: fleet},
		{name: "webhook", run: webhookCosts},
		// These are Kubernetes' default rates.
		{name: "scale-up", run: scaleUp, controllers: []string{"--kube-api-qps=20", "--kube-api-burst=30"}},
		{name: "webhook-scale", run: webhookScale},
		{name: "patterns", run: patterns},
		{name: "relay", run: relay},
		{name: "mirror", run: mirrorStart},
	}, raceScenarios()...)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	b := &bench{ours: side{ours: true}, results: &results{}}
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	flags.StringVar(&b.aws.agent, "aws-agent", "", "path of eks-pod-identity-agent, to compare with")
	flags.StringVar(&b.aws.webhook, "aws-webhook", "", "path of amazon-eks-pod-identity-webhook, to compare with")
	flags.IntVar(&b.rounds, "rounds", 5, "rounds of each measure, of which the median is shown")
	only := flags.String("only", "", "regular expression for the scenarios to run")
	chart := flags.String("chart", "", "SVG file to draw the ratios in")
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	wanted, err := regexp.Compile(*only)
	if err != nil || b.rounds < 1 {
		return errors.Join(errors.New("want a regular expression for -only, and -rounds of 1 or more"), err)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	if b.ours.agent, err = tools.BuildStatic(ctx, "./cmd/podcreds-agent"); err != nil {
		return err
	}
	for _, s := range scenarios() {
		if !wanted.MatchString(s.name) {
			continue
		}
		fmt.Fprintln(os.Stderr, "running", s.name)
		if b.Stack, err = stack.Start(ctx, stack.Config{ControlPlane: controlplane.Config{ControllerManager: s.controllers != nil, ControllerManagerFlags: s.controllers}}); err != nil {
			return err
		}
		if err := errors.Join(s.run(ctx, b), b.Close()); err != nil {
			// What has been measured so far is not lost.
			fmt.Print(b.results.table())
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	fmt.Print(b.results.table())
	if *chart == "" {
		return nil
	}
	return os.WriteFile(*chart, []byte(b.results.chart()), 0o644)
}

// inTurn measures our program and, if given, theirs, round after round.
func (b *bench) inTurn(theirs string, measure func(side) error) error {
	for range b.rounds {
		if err := measure(b.ours); err != nil {
			return err
		}
		if theirs == "" {
			continue
		}
		if err := measure(b.aws); err != nil {
			return fmt.Errorf("the AWS program: %w", err)
		}
	}
	return nil
}
