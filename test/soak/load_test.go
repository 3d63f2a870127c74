package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const (
	pods = 110
	// pause is the mean time between one pod's requests.
	pause = 400 * time.Millisecond
	// After one request in so many, a pod takes a new token, or is replaced.
	rotateEvery, replaceEvery = 100, 300
)

// podState is what a slot has last seen.
type podState struct {
	account, role string
	// These are the starts of its latest requests with each result.
	servedAt, refusedAt time.Time
	keyGeneration       int64
}

// slot is a pod name and a source address. Successive pods, of any account, reuse both.
type slot struct {
	name   string
	client stack.Client
	random *rand.Rand
	pod    *corev1.Pod
	token  string

	mu    sync.Mutex
	state podState
}

func (s *slot) update(change func(*podState)) podState {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
	return s.state
}

func (s *slot) snapshot() podState { return s.update(func(*podState) {}) }

func (w *world) drive(ctx context.Context, s *slot) {
	for wait.Sleep(ctx, time.Duration(s.random.Int64N(int64(2*pause)))) == nil {
		switch {
		case s.pod == nil || s.random.IntN(replaceEvery) == 0:
			w.replacePod(ctx, s)
		case s.token == "" || s.snapshot().keyGeneration != w.keyGeneration.Load() || s.random.IntN(rotateEvery) == 0:
			w.rotateToken(ctx, s)
		}
		if s.token == "" {
			continue
		}
		q := request{pod: s.pod, token: s.token, began: time.Now()}
		q.reply, q.err = s.client.Fetch(ctx, s.token)
		if q.ended = time.Now(); ctx.Err() != nil {
			return
		}
		role := w.referee.judge(q)
		s.update(func(p *podState) {
			if role != "" {
				p.account, p.role, p.servedAt = q.pod.Spec.ServiceAccountName, role, q.began
			} else {
				p.refusedAt = q.began
			}
		})
	}
}

// rotateToken keeps the old token while the API server is away, as the kubelet does.
func (w *world) rotateToken(ctx context.Context, s *slot) {
	generation := w.keyGeneration.Load()
	if token, err := w.PodToken(ctx, s.pod); err == nil {
		s.token = token
		s.update(func(p *podState) { p.keyGeneration = generation })
		w.referee.count("tokens", 1)
	}
}

// replacePod leaves the slot empty if the API server is away, for a later try.
func (w *world) replacePod(ctx context.Context, s *slot) {
	if s.token != "" {
		w.deletedTokens.Store(s.name, s.token)
	}
	s.pod, s.token = nil, ""
	spec := stack.NewPod(namespace, s.name, accountName(s.random.IntN(accounts)))
	if err := w.DeletePod(ctx, spec); err != nil && !apierrors.IsNotFound(err) {
		return
	}
	if pod, err := w.CreatePod(ctx, spec); err == nil {
		s.pod = pod
		w.referee.count("pods", 1)
		w.rotateToken(ctx, s)
	}
}

func (w *world) everyPod(holds func(podState) bool) error {
	for _, s := range w.slots {
		if state := s.snapshot(); !holds(state) {
			return fmt.Errorf("not so for %s: %+v", s.name, state)
		}
	}
	return nil
}
