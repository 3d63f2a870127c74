package agent_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"podcreds.io/podcreds/agent/token/tokentest"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

// These tests load the machine, so they run one at a time.

// memoryCap is the chart's limit for the agent.
const memoryCap = 128 << 20

// capped starts a released agent whose allocations fail past the cap. The cap is
// on writable mappings, of which Go reserves some that it never touches.
func capped(t *testing.T, flags ...string) *node {
	t.Helper()
	const untouched = 96 << 20
	n := newNode(t, shared, stack.Options{Binary: released(t), Direct: true, Flags: flags})
	n.Succeed(unix.Prlimit(n.agent.PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: memoryCap + untouched, Max: memoryCap + untouched}, nil))
	n.awaitKeys()
	t.Cleanup(func() {
		peak, err := n.agent.Memory(process.PeakResident)
		if t.Logf("peak memory %d MiB", peak>>20); err != nil || peak > memoryCap {
			t.Errorf("the agent's memory reached %d MiB: %v", peak>>20, err)
		}
	})
	return n
}

// flood repeats attack from many goroutines, for five minutes at most, until stop is called.
func flood(t *testing.T, width int, attack func(ctx context.Context, worker int)) (rounds *atomic.Int64, stop func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	var group sync.WaitGroup
	rounds = new(atomic.Int64)
	for worker := range width {
		group.Go(func() {
			for ctx.Err() == nil && rounds.Add(1) < 2_000_000 {
				attack(ctx, worker)
			}
		})
	}
	return rounds, func() { cancel(); group.Wait() }
}

// linger opens a connection, writes to it, and keeps it until the agent closes it.
func linger(ctx context.Context, address, source, text string) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(source)}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err == nil {
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
	// Redialling at once would use up the source's ports.
	_ = wait.Sleep(ctx, 200*time.Millisecond)
}

func TestAFloodCostsOtherPodsNothing(t *testing.T) {
	n := capped(t)
	flooder, valid := n.pod("flooder", "flooder-role")
	_, unassociated := n.pod("unassociated", "")
	_, neighbour := n.pod("neighbour", "neighbour-role")
	n.expect(neighbour, "neighbour-role")
	attacker, stranger := n.agent.From(stack.Source(1)), tokentest.NewSigner(t)
	fetching := func(token func() string) func(context.Context, int) {
		return func(ctx context.Context, _ int) { _, _ = attacker.Fetch(ctx, token()) }
	}
	holding := strings.Replace(get("/v1/credentials", unassociated+"\r\nX-Padding: "+strings.Repeat("x", 10_000)), "close", "keep-alive", 1)
	for name, c := range map[string]struct {
		width  int
		attack func(context.Context, int)
	}{
		"valid tokens":     {64, fetching(func() string { return valid })},
		"malformed tokens": {64, fetching(func() string { return strings.Repeat("a.", 4000) })},
		"unknown keys":     {64, fetching(func() string { return stranger.Sign(t, n.claims(flooder)) })},
		"idle connections": {1000, func(ctx context.Context, _ int) { linger(ctx, n.agent.Address, stack.Source(1), "") }},
		"held requests":    {1000, func(ctx context.Context, _ int) { linger(ctx, n.agent.Address, stack.Source(1), holding) }},
		"unfinished headers from ten pods": {1300, func(ctx context.Context, worker int) {
			linger(ctx, n.agent.Address, stack.Source(10+worker%10), holding[:len(holding)-4])
		}},
	} {
		rounds, stop := flood(t, c.width, c.attack)
		wait.For(t, "the flood to build up", func() error {
			if rounds.Load() < int64(max(c.width+100, 2000)) {
				return errors.New("not yet")
			}
			return nil
		})
		kept, lost := n.agent.From(stack.Source(2)), 0
		for range 50 {
			for _, fetch := range []func(context.Context, string) (stack.Reply, error){kept.Fetch, n.agent.Fetch} {
				if reply, err := fetch(t.Context(), neighbour); err != nil || !reply.OK() {
					lost++
				}
			}
		}
		_, newcomer := n.podOf(shared.Name("newcomer"), "neighbour")
		n.expect(newcomer, "neighbour-role")
		connections, held := n.metric("podcreds_agent_connections"), n.metric("podcreds_agent_held_requests")
		stop()
		if t.Logf("%s: %d attempts, %d connections, %d held, %d of 100 lost", name, rounds.Load(), connections, held, lost); lost > 0 || connections > 1024 || held > 256 {
			t.Errorf("%s hurt the neighbour or passed a limit", name)
		}
	}
	if lines := strings.Count(n.agent.Logs(), "\n"); lines > 600 {
		t.Errorf("the floods wrote %d log lines", lines)
	}
}

func TestEveryPodOfTheLargestNodeKeepsTwoConnections(t *testing.T) {
	const pods = 737
	n := capped(t)
	_, token := n.pod("app", "app-role")
	for i := range 2 * pods {
		client := n.agent.From(stack.Source(i / 2))
		t.Cleanup(client.HTTP.CloseIdleConnections)
		if reply, err := client.Fetch(t.Context(), token); err != nil || !reply.OK() {
			t.Fatalf("got %s, %v", reply, err)
		}
	}
	if open := n.metric("podcreds_agent_connections"); open < 2*pods {
		t.Errorf("%d connections are open", open)
	}
}

// liveHeap scrapes until that has caused three collections, which empty the pools too, and returns the least heap seen.
func (n *node) liveHeap() int {
	collections := func(scrape stack.Metrics) uint64 {
		return scrape["go_gc_duration_seconds"].GetMetric()[0].GetSummary().GetSampleCount()
	}
	least, enough := math.MaxInt, collections(n.Metrics(n.agent.Program))+3
	for range 5000 {
		scrape := n.Metrics(n.agent.Program)
		if least = min(least, int(scrape.Sum("go_memstats_heap_alloc_bytes"))); collections(scrape) >= enough {
			return least
		}
	}
	n.t.Fatal("the agent collects no garbage")
	return 0
}

// A pod's session holds several KiB, so a thousand that were left behind would pass the slack many times over.
var churnedPods = flag.Int("agent.pods", 1000, "how many short-lived pods to serve")

func TestShortLivedPodsLeaveNothingBehind(t *testing.T) {
	n := capped(t)
	_, resident := n.pod("app", "app-role")
	signer, client := tokentest.SignerOf(t, shared.SigningKey()), n.agent.From(stack.Source(1))
	churn := func(pods int) (heap, goroutines int) {
		var group errgroup.Group
		group.SetLimit(16)
		for range pods {
			group.Go(func() error {
				pod, err := shared.CreatePod(t.Context(), n.spec(shared.Name("job"), "app"))
				if err != nil {
					return err
				}
				if reply, err := client.Fetch(t.Context(), signer.Sign(t, n.claims(pod))); err != nil || !reply.OK() {
					return errors.Join(errors.New(reply.String()), err)
				}
				return shared.DeletePod(t.Context(), pod)
			})
		}
		n.Succeed(group.Wait())
		client.HTTP.CloseIdleConnections()
		n.awaitMetric("podcreds_agent_cached_pods", is(1))
		return n.liveHeap(), n.metric("go_goroutines")
	}
	n.expect(resident, "app-role")
	heapBefore, goroutinesBefore := churn(100)
	heap, goroutines := churn(*churnedPods)
	t.Logf("heap %d to %d KiB, goroutines %d to %d", heapBefore>>10, heap>>10, goroutinesBefore, goroutines)
	// The slack is the fixed set of gone pods, and idle connections to AWS at two goroutines each.
	wait.For(t, "memory and goroutines to return", func() error {
		if heap <= heapBefore+1<<20 && goroutines <= goroutinesBefore+20 {
			return nil
		}
		heap, goroutines = churn(1)
		return fmt.Errorf("heap %d KiB, %d goroutines", heap>>10, goroutines)
	})
}

// Allocated bytes stand for cost, since they do not depend on the machine's load.
func TestTenTimesThePodsCostAtMostTenTimesAsMuch(t *testing.T) {
	perPod := func(pods int) int {
		n := capped(t)
		tokens := make([]string, pods)
		var group errgroup.Group
		group.SetLimit(8)
		signer := tokentest.SignerOf(t, shared.SigningKey())
		before := n.metric("go_memstats_alloc_bytes_total")
		for i := range pods {
			group.Go(func() error {
				name := fmt.Sprint("app-", i)
				err := errors.Join(shared.Mirror(t.Context(), shared.AWS.Associate(n.namespace, name, "app-role")), shared.CreateAccount(t.Context(), n.namespace, name, nil))
				pod, podErr := shared.CreatePod(t.Context(), n.spec(name, name))
				if podErr == nil {
					tokens[i] = signer.Sign(t, n.claims(pod))
				}
				return errors.Join(err, podErr)
			})
		}
		n.Succeed(group.Wait())
		for range 2 {
			for _, token := range tokens {
				n.expect(token, "app-role")
			}
		}
		return (n.metric("go_memstats_alloc_bytes_total") - before) / pods
	}
	usual, tenfold := perPod(40), perPod(400)
	if t.Logf("%d KiB allocated per pod with 40, and %d KiB with 400", usual>>10, tenfold>>10); tenfold > usual*3/2 {
		t.Error("the cost per pod grows with the number of pods")
	}
}

func TestAnUpgradeLosesNoRequest(t *testing.T) {
	must := shared.For(t)
	start := func() *stack.Agent { return must.Agent(stack.Options{Node: stack.Node}) }
	n := &node{Must: must, t: t, s: shared, agent: start(), namespace: must.Namespace(nil)}
	_, token := n.pod("app", "app-role")
	var lost atomic.Int32
	address := n.agent
	rounds, stop := flood(t, 4, func(context.Context, int) {
		if reply, err := address.Fetch(t.Context(), token); err != nil || !reply.OK() {
			lost.Add(1)
		}
	})
	defer stop()
	served := func(a *stack.Agent) int { return int(must.Metrics(a.Program).Sum("podcreds_agent_requests_total")) }
	for range 3 {
		// A version that is withdrawn before it takes over leaves the traffic where it is.
		n.Succeed(start().Stop())
		next := start()
		idle := served(next)
		n.awaitMetric("podcreds_agent_requests_total", func(base int) func(int) bool {
			return func(now int) bool { return now > base+100 }
		}(served(n.agent)))
		if served(next) != idle {
			t.Error("the new agent took requests before the old one was told to stop")
		}
		n.Succeed(n.agent.Stop())
		n.agent = next
	}
	if stop(); lost.Load() > 0 {
		t.Errorf("%d of %d requests were lost", lost.Load(), rounds.Load())
	}
}
