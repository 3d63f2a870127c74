package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const manyPatterns = 500

// addPatterns makes ClusterAssociations. Number 0 covers the namespace "covered".
func (b *bench) addPatterns(ctx context.Context, from, to int) error {
	return inParallel(ctx, to-from, 16, func(i int) error {
		namespaces := fmt.Sprintf("tenant-%d-*", from+i)
		if from+i == 0 {
			namespaces = "cover*"
		}
		return b.Apply(ctx, fmt.Appendf(nil, `{apiVersion: podcreds.io/v1alpha1, kind: ClusterAssociation, metadata: {name: pattern-%d},
spec: {namespaces: [%q], serviceAccounts: [app, "worker-*"], roleArn: "arn:aws:iam::111122223333:role/${namespace}"}}`, from+i, namespaces))
	})
}

func patterns(ctx context.Context, b *bench) error {
	if err := b.prepareWebhooks(ctx); err != nil {
		return err
	}
	return b.patternCosts(ctx, "")
}

// patternCosts measures with one ClusterAssociation, and then with many.
func (b *bench) patternCosts(ctx context.Context, where string) error {
	for _, namespace := range []string{"covered", "uncovered"} {
		if err := errors.Join(b.CreateNamespace(ctx, namespace, nil), b.CreateAccount(ctx, namespace, account, nil)); err != nil {
			return err
		}
	}
	covered, coveredErr := review(stack.NewPod("covered", "app", account))
	uncovered, uncoveredErr := review(stack.NewPod("uncovered", "app", account))
	tenants, tenantsErr := b.tenants(ctx, 110, true)
	if err := errors.Join(coveredErr, uncoveredErr, tenantsErr); err != nil {
		return err
	}
	for _, step := range [][2]int{{0, 1}, {1, manyPatterns}} {
		if err := b.addPatterns(ctx, step[0], step[1]); err != nil {
			return err
		}
		name := fmt.Sprintf(", ClusterAssociations: %d%s", step[1], where)
		w, err := b.startWebhook(ctx, b.ours)
		if err != nil {
			return err
		}
		// The leader writes each object's status first.
		err = awaitStatus(ctx, b, w)
		for round := 0; err == nil && round < b.rounds; round++ {
			err = errors.Join(
				b.addCPU(b.ours, "Webhook CPU, review of a covered pod"+name, w.Process, 500, requestGap, func(int) error { return post(ctx, w, covered) }),
				b.addCPU(b.ours, "Webhook CPU, review with look-ups that find nothing"+name, w.Process, 10, 0, func(int) error { return postUnwired(ctx, w, uncovered) }),
				b.addAgentMemory(ctx, "Agent anonymous memory, 110 pods"+name, tenants))
		}
		if err := errors.Join(err, w.Stop()); err != nil {
			return err
		}
	}
	return nil
}

func awaitStatus(ctx context.Context, b *bench, w *stack.Webhook) error {
	return errors.Join(wait.Until(ctx, "every status", func() error {
		list, err := b.Client.RESTClient().Get().AbsPath("/apis/podcreds.io/v1alpha1/clusterassociations").DoRaw(ctx)
		if err == nil && bytes.Count(list, []byte(`"Accepted"`)) < bytes.Count(list, []byte(`"roleArn"`)) {
			err = errors.Join(errors.New("some have none"), wait.Sleep(ctx, time.Second))
		}
		return err
	}), awaitRest(ctx, w.Process))
}

func postUnwired(ctx context.Context, w *stack.Webhook, body []byte) error {
	answer, err := ask(ctx, w, body)
	if err == nil && !bytes.HasSuffix(answer, []byte(`e1f0"}}`)) {
		err = fmt.Errorf("more than the uid in %.300s", answer)
	}
	return err
}

func (b *bench) addAgentMemory(ctx context.Context, name string, tenants []tenant) error {
	agent, err := b.StartAgent(ctx, stack.Options{Binary: b.ours.agent, Direct: true})
	if err != nil {
		return err
	}
	err = inParallel(ctx, len(tenants), 4, func(i int) error { return fetchOnce(ctx, agent.Address, tenants[i].request) })
	return errors.Join(err, wait.Sleep(ctx, settle), b.addMemory(b.ours, name, agent.Process, process.Anonymous), agent.Stop())
}

// relay measures the sidecar in front of an agent.
func relay(ctx context.Context, b *bench) error {
	tenants, err := b.tenants(ctx, 1, true)
	if err != nil {
		return err
	}
	agent, err := b.StartAgent(ctx, stack.Options{Binary: b.ours.agent, Node: stack.Node, Direct: true})
	if err != nil {
		return err
	}
	token, tokenErr := b.PodToken(ctx, tenants[0].pod)
	port, portErr := process.Port()
	file, address := filepath.Join(b.Dir, "token"), fmt.Sprint("127.0.0.1:", port)
	if err := errors.Join(tokenErr, portErr, os.WriteFile(file, []byte(token), 0o600)); err != nil {
		return err
	}
	p := &process.Process{
		Argv: []string{b.ours.agent, "relay", "--address", address}, LogFile: filepath.Join(b.Dir, "relay.log"),
		Env: []string{podidentity.EnvFullURI + "=" + agent.URL, podidentity.EnvTokenFile + "=" + file, podidentity.EnvToken + "=uid"},
	}
	fetch := func(int) error { return fetchOnce(ctx, address, request("uid")) }
	return b.inTurn("", func(s side) error {
		if err := p.Start(); err != nil {
			return err
		}
		return errors.Join(p.Await(ctx, func() error { return fetch(0) }),
			b.addCPUSoFar(s, "Relay CPU to start", p),
			b.addCPU(s, "Relay CPU per request that it passes to the agent", p, 10, 300*time.Millisecond, fetch),
			b.addCPU(s, "Relay CPU per request, back to back", p, 2000, 0, fetch),
			b.addMemory(s, "Relay resident memory", p, process.Resident),
			b.addMemory(s, "Relay anonymous memory", p, process.Anonymous),
			p.Stop())
	})
}
