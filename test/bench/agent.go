package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const (
	podsOnNode = 110
	// requestGap keeps both agents under the AWS agent's cap of 1,000 requests a second.
	requestGap = 1250 * time.Microsecond
	// settle is the pause before memory is read.
	settle = 6 * time.Second
)

// tenant is a pod with an account of its own, and two tokens as in a rotation.
type tenant struct {
	pod              *corev1.Pod
	request, rotated []byte
}

func (t tenant) account() (namespace, name string) { return t.pod.Namespace, t.pod.Name }

func (b *bench) tenants(ctx context.Context, n int, associated bool) ([]tenant, error) {
	namespace, tenants := b.Name("bench"), make([]tenant, n)
	if err := b.CreateNamespace(ctx, namespace, nil); err != nil {
		return nil, err
	}
	return tenants, inParallel(ctx, n, 8, func(i int) error {
		name := fmt.Sprint("app-", i)
		if associated {
			b.AWS.Associate(namespace, name, name)
		}
		if err := b.CreateAccount(ctx, namespace, name, nil); err != nil {
			return err
		}
		pod := realisticPod(namespace, name, name)
		// Either webhook gives a wired pod this label.
		pod.Labels[wiring.PodIdentityLabel] = "enabled"
		pod, err := b.CreatePod(ctx, pod)
		if err != nil {
			return err
		}
		first, firstErr := b.PodToken(ctx, pod)
		second, secondErr := b.PodToken(ctx, pod)
		tenants[i] = tenant{pod, request(first), request(second)}
		return errors.Join(firstErr, secondErr)
	})
}

// withAgent runs use beside a new agent that has had a second to finish starting.
func (b *bench) withAgent(ctx context.Context, s side, u upstream, use func(*stack.Agent) error) error {
	// The chart keeps state in memory too.
	state, err := os.MkdirTemp("/dev/shm", "podcreds-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(state)
	env, stop, err := b.serve(u)
	if err != nil {
		return err
	}
	defer stop()
	a, err := b.StartAgent(ctx, stack.Options{Binary: s.agent, Direct: true, Env: append(env, "PODCREDS_STATE_DIR="+state)})
	if err != nil {
		return err
	}
	defer a.Kill()
	if err := wait.Sleep(ctx, time.Second); err != nil {
		return err
	}
	return use(a)
}

// firstRequests has each tenant ask once. What the agent puts off until after its answers counts too.
func firstRequests(ctx context.Context, a *stack.Agent, tenants []tenant) func(int) error {
	return func(i int) error {
		if i == len(tenants)-1 {
			defer time.Sleep(time.Second)
		}
		return fetchOnce(ctx, a.Address, tenants[i].request)
	}
}

// startingCosts shows the price of the connections that our agent opens ahead for pods that are starting.
func (b *bench) startingCosts(ctx context.Context, tenants []tenant) error {
	return b.inTurn(b.aws.agent, func(s side) error {
		return b.withAgent(ctx, s, upstream{}, func(a *stack.Agent) error {
			return errors.Join(
				paced(ctx, len(tenants), requestGap, firstRequests(ctx, a, tenants)),
				b.addCPUSoFar(s, "Agent CPU to start and serve 110 pods that all start at once", a.Process),
				b.addMemory(s, "Agent resident memory just after that", a.Process, process.Resident))
		})
	})
}

func (b *bench) markRunning(ctx context.Context, tenants []tenant) error {
	return inParallel(ctx, len(tenants), 8, func(i int) error {
		pod := tenants[i].pod.DeepCopy()
		pod.Status.Phase = corev1.PodRunning
		_, err := b.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
		return err
	})
}

func agentCosts(ctx context.Context, b *bench) error {
	tenants, err := b.tenants(ctx, podsOnNode, true)
	if err != nil {
		return err
	}
	if err := errors.Join(b.startingCosts(ctx, tenants), b.markRunning(ctx, tenants)); err != nil {
		return err
	}
	return b.inTurn(b.aws.agent, func(s side) error {
		return b.withAgent(ctx, s, upstream{}, func(a *stack.Agent) error {
			c, err := dial(ctx, a.Address)
			if err != nil {
				return err
			}
			defer c.Close()
			cached := func(i int) error { return c.fetch(tenants[i%podsOnNode].request) }
			return errors.Join(
				b.addCPU(s, "Agent CPU per first request", a.Process, podsOnNode, requestGap, firstRequests(ctx, a, tenants)),
				b.addCPU(s, "Agent CPU per cached request, 110 pods, one connection", a.Process, 3000, requestGap, cached),
				wait.Sleep(ctx, settle),
				b.addMemory(s, "Agent resident memory, 110 pods", a.Process, process.Resident),
				b.addMemory(s, "Agent anonymous memory, 110 pods", a.Process, process.Anonymous),
				b.addCPU(s, "Agent CPU per cached request, new connection each", a.Process, 1000, requestGap, func(i int) error {
					return fetchOnce(ctx, a.Address, tenants[i%podsOnNode].request)
				}),
				b.addCPU(s, "Agent CPU per request with a rotated token", a.Process, podsOnNode, requestGap, func(i int) error {
					return fetchOnce(ctx, a.Address, tenants[i].rotated)
				}),
				b.throughput(ctx, s, a, tenants),
				b.addMemory(s, "Agent peak resident memory under full load", a.Process, process.PeakResident),
			)
		})
	})
}

// throughput counts only the requests that get credentials.
func (b *bench) throughput(ctx context.Context, s side, a *stack.Agent, tenants []tenant) error {
	const connections, span = 16, 4 * time.Second
	var served atomic.Int64
	began := time.Now()
	err := inParallel(ctx, connections, connections, func(i int) error {
		c, err := dial(ctx, a.Address)
		if err != nil {
			return err
		}
		defer c.Close()
		for ; time.Since(began) < span; i += connections {
			status, err := c.status(tenants[i%len(tenants)].rotated)
			if err != nil {
				return err
			}
			if status == http.StatusOK {
				served.Add(1)
			}
		}
		return nil
	})
	b.results.add(s, "Cached requests per second, spread over pods", perSecond, float64(served.Load())/time.Since(began).Seconds())
	return err
}
