package soak

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

const (
	namespace = "soak"
	// The first accounts have Declared associations, and the rest EKS ones.
	accounts, declared = 22, 2
	// lifetime is short so that each fault meets renewals, and an outage can outlast it.
	lifetime = 24 * time.Second
)

// world is the cluster under load. Only the test's goroutine changes it, atomics aside.
type world struct {
	*stack.Stack
	t       *testing.T
	must    stack.Must
	random  *rand.Rand
	referee *referee

	webhooks  [2]*stack.Webhook
	clockFile string
	// roles holds each account's present role. All its roles start with its name.
	roles map[string]string

	slots         []*slot
	stopLoad      func()
	keyGeneration atomic.Int64
	// deletedTokens holds the token of each slot's last deleted pod.
	deletedTokens sync.Map
}

func accountName(i int) string { return fmt.Sprint("account", i) }

// Both programs log all they can, for searchForSecrets.
func webhookOptions() stack.Options {
	return stack.Options{Flags: []string{"--verbosity=debug", "--mirror-interval=1s"}}
}

func newWorld(t *testing.T, seed uint64) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), clockFile: filepath.Join(t.TempDir(), "clock"), roles: map[string]string{}}
	w.Stack = stack.New(t, stack.Config{
		AWS: func(s *awsemu.Settings) {
			s.Lifetime, s.STSLifetime = lifetime, lifetime
			s.CreateLag.Auth, s.UpdateLag.Auth = 500*time.Millisecond, 500*time.Millisecond
		},
		Agent: &stack.Options{
			Binary: tools.Binary(t, "./test/soak/steppedagent"),
			Env:    []string{"CLOCK_FILE=" + w.clockFile},
			// A short hold shows a wrong wait as a failure. The pace of renewals suits the short lifetime.
			Flags: []string{"--verbosity=debug", "--hold=1s", "--max-service-qps=30"},
		},
		Webhook: new(webhookOptions()),
	})
	w.must, w.referee = w.For(t), newReferee(t, w.AWS)
	second, err := w.StartWebhook(t.Context(), webhookOptions())
	w.must.Succeed(err)
	w.webhooks = [2]*stack.Webhook{w.Webhook, second}

	w.must.Succeed(w.CreateNamespace(t.Context(), namespace, nil))
	for i := range accounts {
		name := accountName(i)
		w.roles[name] = w.Name(name)
		w.must.Account(namespace, name, nil)
		if i < declared {
			role := w.AWS.PutRole(awsemu.Role{ARN: w.roles[name], TrustAccounts: []string{namespace + "/" + name}})
			w.must.Succeed(w.Declare(t.Context(), namespace, name, role))
		} else {
			w.AWS.Associate(namespace, name, w.roles[name])
		}
	}
	w.startLoad(seed)
	return w
}

func (w *world) startLoad(seed uint64) {
	ctx, cancel := context.WithCancel(w.t.Context())
	var running sync.WaitGroup
	w.stopLoad = func() {
		cancel()
		running.Wait()
	}
	w.t.Cleanup(w.stopLoad)
	for i := range pods {
		s := &slot{name: fmt.Sprint("pod-", i), client: w.Agent.From(stack.Source(i)), random: rand.New(rand.NewPCG(seed, uint64(i+2)))}
		w.slots = append(w.slots, s)
		running.Go(func() { w.drive(ctx, s) })
	}
	w.awaitServed(time.Now())
	w.must.Succeed(wait.Sleep(ctx, unsaved))
}

// changeAssociations gives one account another role, and returns the association of an account that does not exist yet.
func (w *world) changeAssociations() awsemu.Association {
	name := accountName(declared + w.random.IntN(accounts-declared))
	w.roles[name] = w.Name(name)
	w.AWS.Associate(namespace, name, w.roles[name])
	newcomer := w.Name("newcomer")
	return w.AWS.Associate(namespace, newcomer, newcomer)
}

func (w *world) awaitServed(since time.Time) {
	wait.For(w.t, "every pod to be served", func() error {
		return w.everyPod(func(p podState) bool { return p.servedAt.After(since) })
	})
}

// awaitNewcomer follows an association that was made during a fault through the mirror, the webhook and the agent.
func (w *world) awaitNewcomer(a awsemu.Association) {
	ctx := w.t.Context()
	wait.For(w.t, "the mirror", func() error {
		if mirrored, err := w.Mirrored(ctx, a.ID); !mirrored {
			return errors.Join(errors.New("the new association is missing"), err)
		}
		return nil
	})
	w.must.Account(namespace, a.ServiceAccount, nil)
	wait.For(w.t, "a new pod to get its role", func() error {
		pod := w.must.Pod(stack.NewPod(namespace, w.Name("new"), a.ServiceAccount))
		identity, err := w.must.Workload(pod).CallerIdentity(ctx)
		if err == nil && identity.Role() != a.ServiceAccount {
			w.t.Fatalf("a pod of %s is %s", a.ServiceAccount, identity)
		}
		w.must.Succeed(w.DeletePod(ctx, pod))
		if err != nil {
			w.referee.count("new pods that failed just after a fault", 1)
		}
		return err
	})
}

// checkSettled waits for what takes longer than a round: changed roles.
func (w *world) checkSettled() {
	w.referee.setScene("no fault")
	took := wait.For(w.t, "every pod to have its present role", func() error {
		return w.everyPod(func(p podState) bool { return p.role == w.roles[p.account] })
	})
	w.t.Logf("all roles were current %.1f s after the last round", took.Seconds())
}

// checkDeleted first deletes the remaining pods, since a token has a grace while its service account has one.
func (w *world) checkDeleted() {
	w.must.Succeed(w.Client.CoreV1().Pods(namespace).DeleteCollection(w.t.Context(), *metav1.NewDeleteOptions(0), metav1.ListOptions{}))
	deleted := 0
	for name, token := range w.deletedTokens.Range {
		deleted++
		wait.For(w.t, "a deleted pod to be refused", func() error {
			if reply := w.must.Fetch(w.Agent, fmt.Sprint(token)); reply.Code != "PodGone" {
				return fmt.Errorf("%s: %s", name, reply)
			}
			return nil
		})
	}
	if deleted == 0 {
		w.t.Error("no pod was deleted")
	}
	w.t.Logf("%d deleted pods are refused", deleted)
}
