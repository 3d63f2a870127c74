// Command conformance checks podcreds, and what it assumes of AWS, on a cluster where it is installed.
// It knows only a kubeconfig and the AWS SDK's settings, so it cannot tell EKS from the emulator.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

type options struct {
	cluster, image string
	yes            bool
	patience       time.Duration
}

func main() {
	var o options
	flag.StringVar(&o.cluster, "cluster", "", "name of the EKS cluster that the kubeconfig points at")
	flag.StringVar(&o.image, "image", "public.ecr.aws/aws-cli/aws-cli:latest", "an image with sh and the AWS CLI")
	flag.BoolVar(&o.yes, "yes", false, "do not ask before creating anything")
	flag.DurationVar(&o.patience, "patience", 5*time.Minute, "how long to wait for each change to take effect")
	flag.Parse()
	o.cluster = strings.TrimSpace(o.cluster)

	// Further signals are ignored too, so that the clean-up finishes even if the output has nowhere to go.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := conform(ctx, o)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func conform(ctx context.Context, o options) error {
	if o.cluster == "" || flag.NArg() > 0 {
		return errors.New("name the cluster with --cluster, and give no other arguments")
	}
	r, err := connect(ctx, o)
	if err != nil {
		return err
	}
	fmt.Fprint(os.Stderr, r.plan())
	if !o.yes && !confirmed(ctx, os.Stdin) {
		return errors.New("nothing was created")
	}
	r.play(ctx)
	fmt.Fprintln(os.Stderr, "Removing everything.")
	r.check(context.WithoutCancel(ctx), "Clean-up", r.cleanUp)
	fmt.Print(r.report())
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case r.failed():
		return errors.New("failed")
	}
	return nil
}

func confirmed(ctx context.Context, input io.Reader) bool {
	fmt.Fprint(os.Stderr, "Type yes to go on: ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(input).ReadString('\n') // no answer is a no
		answer <- line
	}()
	select {
	case line := <-answer:
		return strings.EqualFold(strings.TrimSpace(line), "yes")
	case <-ctx.Done():
		return false
	}
}

// play runs the steps in order. Those of one group build on each other.
func (r *run) play(ctx context.Context) {
	if !r.check(ctx, "Set-up", r.setUp) {
		return
	}
	type step struct {
		name string
		do   func(context.Context) (string, error)
	}
	for _, group := range [][]step{
		{
			{"EKS Auth, no association", r.measureNoAssociation}, {"EKS Auth, wrong cluster", r.measureWrongCluster},
			// AWS may be slower with roles that are seconds old, so it is timed twice.
			{"Create, new role", r.measureCreate}, {"Update, new role", r.measureUpdate}, {"Delete", r.measureDelete},
			{"Create, again", r.measureCreate}, {"Update, again", r.measureUpdate}, {"Delete, again", r.measureDelete},
		},
		{{"STS, the audience", r.measureAudience}},
		{{"Race", r.race}, {"Role change", r.changeRole}, {"Deletion", r.deleteAssociation}},
		{{"Back-fill", r.backFill}},
		{{"Declared association", r.declare}},
	} {
		passed := true
		for _, step := range group {
			if passed && ctx.Err() == nil {
				passed = r.check(ctx, step.name, step.do)
			} else {
				r.results = append(r.results, result{verdict: notRun, name: step.name})
			}
		}
	}
}
