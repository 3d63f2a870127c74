package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const manyAssociations = 5000

// agentScale measures one agent in a cluster with the most associations that EKS allows.
func agentScale(ctx context.Context, b *bench) error {
	tenants, err := b.tenants(ctx, podsOnNode, false)
	if err != nil {
		return err
	}
	err = inParallel(ctx, manyAssociations, 16, func(i int) error {
		name := fmt.Sprint("app-", i)
		return b.Mirror(ctx, b.AWS.Associate(tenants[0].pod.Namespace, name, name))
	})
	if err != nil {
		return err
	}
	serveAll := func(a *stack.Agent) error {
		return inParallel(ctx, podsOnNode, 1, func(i int) error { return fetchOnce(ctx, a.Address, tenants[i].request) })
	}
	err = b.inTurn("", func(s side) error {
		return b.withAgent(ctx, s, upstream{}, func(a *stack.Agent) error {
			return errors.Join(serveAll(a), wait.Sleep(ctx, settle),
				b.addMemory(s, "Agent resident memory, 110 pods and 5,000 associations", a.Process, process.Resident))
		})
	})
	if err != nil {
		return err
	}
	return b.requestCounts(ctx, serveAll)
}

func (b *bench) requestCounts(ctx context.Context, serveAll func(*stack.Agent) error) error {
	const rest = time.Minute
	a, err := b.StartAgent(ctx, stack.Options{Binary: b.ours.agent})
	if err != nil {
		return err
	}
	defer a.Kill()
	requests, read := 0, 0
	phase := func(name string) error {
		total, err := a.BytesRead()
		b.results.add(b.ours, "API requests of an agent "+name, count, float64(len(a.Link.Requests())-requests))
		b.results.add(b.ours, "Bytes that an agent reads "+name, kibibytes, float64(total-read)/1024)
		requests, read = len(a.Link.Requests()), total
		return err
	}
	return errors.Join(
		wait.Sleep(ctx, settle), phase("at start-up, 110 pods"),
		serveAll(a), wait.Sleep(ctx, settle), phase("to serve 110 accounts for the first time"),
		b.addCPU(b.ours, "Agent CPU in a minute at rest", a.Process, 1, rest, nothing), phase("in a minute at rest"),
	)
}
