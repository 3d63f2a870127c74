package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
)

const upstreamAway = 50 * time.Millisecond

func agentLatencies(ctx context.Context, b *bench) error {
	const burst = 200
	tenants, err := b.tenants(ctx, burst+1, true)
	if err != nil {
		return err
	}
	err = b.inTurn(b.aws.agent, func(s side) error { return b.coldStart(ctx, s, tenants[0]) })
	if err != nil {
		return err
	}
	atOnce := func(s side, name string, a *stack.Agent, pick func(i int) tenant) error {
		took := make([]time.Duration, burst)
		err := inParallel(ctx, burst, burst, func(i int) (err error) {
			took[i], err = timed(func() error { return fetchOnce(ctx, a.Address, pick(i).request) })
			return err
		})
		b.results.addTime(s, name, millis, percentile(took, 99))
		return err
	}
	return b.inTurn(b.aws.agent, func(s side) error {
		manyPods := func(name string) func(*stack.Agent) error {
			return func(a *stack.Agent) error {
				return atOnce(s, "First requests of 200 pods at once, "+name+" upstream 50 ms away, p99", a, func(i int) tenant { return tenants[i] })
			}
		}
		return errors.Join(
			b.withAgent(ctx, s, upstream{away: upstreamAway}, manyPods("HTTP/1.1")),
			b.withAgent(ctx, s, upstream{away: upstreamAway, http2: true}, manyPods("HTTP/2")),
			b.withAgent(ctx, s, upstream{away: upstreamAway}, func(a *stack.Agent) error {
				return atOnce(s, "200 first requests of one pod at once, upstream 50 ms away, p99", a, func(int) tenant { return tenants[burst] })
			}),
		)
	})
}

func agentBackfill(ctx context.Context, b *bench) error {
	return b.withAgent(ctx, b.ours, upstream{away: upstreamAway}, func(a *stack.Agent) error { return errors.Join(b.backfill(ctx, a), b.declared(ctx, a)) })
}

// coldStart has the API server reset connections. One that is silent adds up to 1 s to the first request.
func (b *bench) coldStart(ctx context.Context, s side, t tenant) error {
	var began time.Time
	a, err := b.StartAgent(ctx, stack.Options{Binary: s.agent, NoWait: true, Before: func(p *stack.Program) {
		p.Link.Down()
		began = time.Now()
	}})
	if err != nil {
		return err
	}
	defer a.Kill()
	for err = syscall.ECONNREFUSED; errors.Is(err, syscall.ECONNREFUSED) && time.Since(began) < time.Minute; time.Sleep(200 * time.Microsecond) {
		err = fetchOnce(ctx, a.Address, t.request)
	}
	b.results.addTime(s, "Process start to first credentials, API server away", millis, time.Since(began))
	return err
}

// backfill times each held request from the start of a write, and from the event that it brings to a watch of our own.
func (b *bench) backfill(ctx context.Context, a *stack.Agent) error {
	tenants, err := b.tenants(ctx, 100, false)
	if err != nil {
		return err
	}
	events, err := b.mirrored().Watch(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	defer events.Stop()
	var sinceWrite, sinceEvent []time.Duration
	for _, t := range tenants {
		seen := make(chan time.Time, 1)
		go func() { <-events.ResultChan(); seen <- time.Now() }()
		answered := make(chan error, 1)
		go func() { answered <- fetchOnce(ctx, a.Address, t.request) }()
		// The event falls anywhere among the agent's own retries.
		time.Sleep(2*upstreamAway + rand.N(300*time.Millisecond))
		namespace, name := t.account()
		created := b.AWS.Associate(namespace, name, name)
		one, err := timed(func() error { return errors.Join(b.Mirror(ctx, created), <-answered) })
		if err != nil {
			return err
		}
		sinceWrite, sinceEvent = append(sinceWrite, one), append(sinceEvent, time.Since(<-seen))
	}
	b.results.addTime(b.ours, "Watcher event to held request answered, upstream 50 ms away, p99", millis, percentile(sinceEvent, 99))
	b.results.addTime(b.ours, "The same from the start of the write, p99", millis, percentile(sinceWrite, 99))
	return nil
}

func (b *bench) declared(ctx context.Context, a *stack.Agent) error {
	b.upstreamLatency(0)
	tenants, err := b.tenants(ctx, podsOnNode, false)
	if err != nil {
		return err
	}
	for _, t := range tenants {
		namespace, name := t.account()
		role := b.AWS.PutRole(awsemu.Role{ARN: fmt.Sprint("declared-", name), TrustAccounts: []string{namespace + "/" + name}})
		if err := b.Declare(ctx, namespace, name, role); err != nil {
			return err
		}
	}
	return b.addCPU(b.ours, "Agent CPU per first request, Declared (EKS Auth, then STS)", a.Process, podsOnNode, requestGap, func(i int) error {
		return fetchOnce(ctx, a.Address, tenants[i].request)
	})
}
