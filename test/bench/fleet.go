package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const podsPerAgent = 10

// fleet measures what real agents cost one API server, with 5,000 associations and a pod for each.
func fleet(ctx context.Context, b *bench) error {
	const namespaces = 100
	namespace := func(i int) string { return fmt.Sprint("team-", i%namespaces) }
	name := func(i int) string { return fmt.Sprint("service-", i) }
	node := func(n int) string { return fmt.Sprint("fleet-", n) }
	requests := make([][]byte, manyAssociations)
	err := errors.Join(
		inParallel(ctx, namespaces, 16, func(i int) error { return b.CreateNamespace(ctx, namespace(i), nil) }),
		inParallel(ctx, manyAssociations/podsPerAgent, 16, func(n int) error { return b.CreateNode(ctx, node(n)) }),
		inParallel(ctx, manyAssociations, 16, func(i int) error {
			if err := errors.Join(b.Mirror(ctx, b.AWS.Associate(namespace(i), name(i), account)), b.CreateAccount(ctx, namespace(i), name(i), nil)); err != nil {
				return err
			}
			pod := realisticPod(namespace(i), name(i), name(i))
			pod.Spec.NodeName = node(i / podsPerAgent)
			pod, err := b.CreatePod(ctx, pod)
			if err != nil {
				return err
			}
			token, err := b.PodToken(ctx, pod)
			requests[i] = request(token)
			return err
		}))
	if err != nil {
		return err
	}

	var agents []*stack.Agent
	serveAll := func() error {
		return inParallel(ctx, len(agents)*podsPerAgent, 8, func(i int) error { return fetchOnce(ctx, agents[i/podsPerAgent].Address, requests[i]) })
	}
	for _, size := range []int{0, 50, 500} {
		for len(agents) < size {
			a, err := b.StartAgent(ctx, stack.Options{Binary: b.ours.agent, Node: node(len(agents)), Direct: true})
			if err != nil {
				return err
			}
			agents = append(agents, a)
		}
		if err := errors.Join(serveAll(), wait.Sleep(ctx, settle)); err != nil {
			return err
		}
		for _, phase := range []struct {
			name string
			play func() error
		}{
			{"at rest", func() error { return nil }},
			{"all agents restart at once", func() error {
				return errors.Join(inParallel(ctx, size, max(1, size), func(n int) error { return restart(ctx, agents[n]) }), serveAll())
			}},
			// That is the mirror's pace. A fifth of each agent's associations change.
			{"1,000 associations change", func() error {
				return paced(ctx, 1000, 10*time.Millisecond, func(i int) error {
					return b.Mirror(ctx, b.AWS.Associate(namespace(5*i), name(5*i), fmt.Sprint("changed-", size)))
				})
			}},
		} {
			if size == 0 && strings.Contains(phase.name, "restart") {
				continue
			}
			line, err := b.serverPhase(ctx, phase.play)
			if err != nil {
				return err
			}
			b.results.addLine(fleetHeading, fmt.Sprintf("| %d | %s | %s |", size, phase.name, line))
		}
	}
	return nil
}

const fleetHeading = "| Agents | What happens | Time measured | API server CPU | Its requests | Its resident memory afterwards |"

// restart probes rarely, since hundreds of agents share the cores with it.
func restart(ctx context.Context, a *stack.Agent) error {
	a.Kill()
	if err := a.Start(); err != nil {
		return err
	}
	return a.Await(ctx, func() error { return errors.Join(wait.Sleep(ctx, 2*time.Second), a.Ready(ctx)) })
}

// paced makes n calls in turn, no faster than one each gap.
func paced(ctx context.Context, n int, gap time.Duration, call func(i int) error) error {
	began := time.Now()
	for i := range n {
		if err := errors.Join(wait.Sleep(ctx, time.Until(began.Add(time.Duration(i)*gap))), call(i)); err != nil {
			return err
		}
	}
	return nil
}

// serverPhase measures the API server from the start of play until 10 s after it, and for at least 30 s.
func (b *bench) serverPhase(ctx context.Context, play func() error) (string, error) {
	requestsBefore, err := b.serverRequests(ctx)
	if err != nil {
		return "", err
	}
	began := time.Now()
	used, err := cpuPerCall(b.APIServer, 1, 30*time.Second, func(int) error { return errors.Join(play(), wait.Sleep(ctx, 10*time.Second)) })
	if err != nil {
		return "", err
	}
	took := time.Since(began)
	resident, memoryErr := b.APIServer.Memory(process.Resident)
	requests, err := b.serverRequests(ctx)
	return fmt.Sprintf("%.0f s | %.1f s | %.0f | %d MiB", took.Seconds(), used.Seconds(), requests-requestsBefore, resident>>20), errors.Join(err, memoryErr)
}

// serverRequests counts a watch when it ends.
func (b *bench) serverRequests(ctx context.Context) (float64, error) {
	stream, err := b.Client.RESTClient().Get().AbsPath("/metrics").Stream(ctx)
	if err != nil {
		return 0, err
	}
	defer stream.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	metrics, err := parser.TextToMetricFamilies(stream)
	return stack.Metrics(metrics).Sum("apiserver_request_total"), err
}
