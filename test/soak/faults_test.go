package soak

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

type action func(context.Context, *world) error

type fault struct {
	name         string
	inject, heal action
	// lasting faults need no healing: everything must work while they last.
	lasting bool
}

// faults is in the order of injection: those that need the API server come
// before its loss, and the agent restarts last, in the midst of the others.
func faults() []fault {
	eksAuth := func(s *awsemu.Settings) *awsemu.Service { return &s.EKSAuth }
	return []fault{
		degrade("EKS Auth down", eksAuth, awsemu.Service{Outage: awsemu.Unavailable}),
		degrade("EKS Auth resetting connections", eksAuth, awsemu.Service{Outage: awsemu.Reset}),
		degrade("EKS Auth silent", eksAuth, awsemu.Service{Outage: awsemu.Hang}),
		degrade("EKS Auth slow", eksAuth, awsemu.Service{Latency: 1500 * time.Millisecond}),
		degrade("EKS Auth throttling", eksAuth, awsemu.Service{Rate: 2}),
		degrade("STS down", func(s *awsemu.Settings) *awsemu.Service { return &s.STS }, awsemu.Service{Outage: awsemu.Internal}),
		degrade("association API down", func(s *awsemu.Settings) *awsemu.Service { return &s.EKS }, awsemu.Service{Outage: awsemu.Unavailable}),
		{name: "stale key set", inject: staleKeys, heal: thawKeys, lasting: true},
		{name: "signing key rotated", inject: rotateKeys},
		{name: "leader killed", inject: killLeader, heal: restartWebhooks, lasting: true},
		{name: "watches cut", inject: eachLink((*stack.Link).Cut)},
		{name: "API server silent", inject: eachLink((*stack.Link).Hang), heal: eachLink((*stack.Link).Heal)},
		{
			name:   "API server down",
			inject: func(_ context.Context, w *world) error { w.StopAPIServer(); return nil },
			heal:   func(ctx context.Context, w *world) error { return w.StartAPIServer(ctx) },
		},
		{name: "clock forward", inject: stepClock(2 * time.Hour), heal: stepClock(0), lasting: true},
		{name: "clock back", inject: stepClock(-2 * time.Hour), heal: stepClock(0), lasting: true},
		{name: "state damaged", inject: func(ctx context.Context, w *world) error { return w.crashAgent(ctx, true) }},
		{name: "agent killed", inject: func(ctx context.Context, w *world) error { return w.crashAgent(ctx, false) }},
	}
}

func degrade(name string, service func(*awsemu.Settings) *awsemu.Service, to awsemu.Service) fault {
	set := func(to awsemu.Service) action {
		return func(_ context.Context, w *world) error {
			w.AWS.Set(func(s *awsemu.Settings) { *service(s) = to })
			return nil
		}
	}
	return fault{name: name, inject: set(to), heal: set(awsemu.Service{}), lasting: to.Latency > 0}
}

func eachLink(do func(*stack.Link)) action {
	return func(_ context.Context, w *world) error {
		for _, p := range w.Programs() {
			do(p.Link)
		}
		return nil
	}
}

// rotateKeys also has every pod take a token that the new key has signed.
func rotateKeys(ctx context.Context, w *world) error {
	if err := w.RotateSigningKey(ctx); err != nil {
		return err
	}
	generation := w.keyGeneration.Add(1)
	return wait.Until(ctx, "new tokens", func() error {
		return w.everyPod(func(p podState) bool { return p.keyGeneration == generation })
	})
}

func staleKeys(ctx context.Context, w *world) error {
	if err := w.Agent.Link.FreezeKeys(ctx); err != nil {
		return err
	}
	return rotateKeys(ctx, w)
}

func thawKeys(_ context.Context, w *world) error {
	w.Agent.Link.ThawKeys()
	return nil
}

// stepClock moves the node's clock. The agent's own code reads the file. Its SDK
// reads the machine's clock, so AWS's moves the other way to give it the same skew.
func stepClock(offset time.Duration) action {
	return func(_ context.Context, w *world) error {
		w.AWS.Set(func(s *awsemu.Settings) { s.ClockOffset = -offset })
		return os.WriteFile(w.clockFile, []byte(offset.String()), 0o600)
	}
}

func killLeader(ctx context.Context, w *world) error {
	return wait.Until(ctx, "a leader", func() error {
		lease, err := w.Client.CoordinationV1().Leases(stack.Namespace).Get(ctx, "podcreds-webhook", metav1.GetOptions{})
		if err != nil || lease.Spec.HolderIdentity == nil {
			return errors.Join(errors.New("the lease has no holder"), err)
		}
		for i, replica := range w.webhooks {
			if holder, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_"); holder == replica.Name {
				replica.Kill()
				// A Service would now send reviews to the other replica.
				return w.Register(ctx, w.webhooks[1-i].Configuration())
			}
		}
		return fmt.Errorf("%q holds the lease", *lease.Spec.HolderIdentity)
	})
}

// restartWebhooks replaces the dead replica as a Deployment would, with a pod of another name.
func restartWebhooks(ctx context.Context, w *world) (err error) {
	for i, replica := range w.webhooks {
		if !replica.Running() {
			w.webhooks[i], err = w.StartWebhook(ctx, webhookOptions())
		}
	}
	return err
}

// crashAgent is kill -9 and a restart. The load's connection errors are excused meanwhile.
func (w *world) crashAgent(ctx context.Context, damage bool) error {
	w.referee.agentStopping()
	defer w.referee.agentBack()
	w.Agent.Kill()
	w.referee.agentStopped(damage)
	if damage {
		if err := w.damageState(); err != nil {
			return err
		}
	}
	return w.Agent.Restart(ctx)
}

// damageState truncates, corrupts, removes or overwrites each file, the last with another pod's.
func (w *world) damageState() error {
	entries, err := os.ReadDir(w.Agent.StateDir)
	if err != nil {
		return err
	}
	var previous []byte
	damaged := 0
	for _, entry := range entries {
		path := filepath.Join(w.Agent.StateDir, entry.Name())
		data, err := os.ReadFile(path)
		if err != nil || len(data) == 0 {
			continue // the probe socket, or a write that the kill cut short
		}
		switch at := w.random.IntN(len(data)); w.random.IntN(4) {
		case 0:
			err = os.WriteFile(path, data[:at], 0o600)
		case 1:
			err = os.WriteFile(path, append(append(data[:at:at], data[at]^1), data[at+1:]...), 0o600)
		case 2:
			err = os.Remove(path)
		default:
			err = os.WriteFile(path, previous, 0o600)
		}
		if err != nil {
			return err
		}
		previous = data
		damaged++
	}
	w.referee.count("state files damaged", damaged)
	return nil
}
