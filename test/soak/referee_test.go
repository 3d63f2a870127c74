package soak

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
)

const (
	// The tail of a session is not owed: the agent dates it from before
	// its call, in whole seconds, and sends none with under a second to run.
	tail = 5 * time.Second
	// unsaved is how old credentials may be and yet miss the state directory in a crash.
	unsaved = 3 * time.Second
)

// promise says that the agent has served a token, and so owes it an answer until then.
type promise struct{ made, until time.Time }

// request is one fetch and its result.
type request struct {
	pod          *corev1.Pod
	token        string
	began, ended time.Time
	reply        stack.Reply
	err          error
}

// referee judges every request against AWS's own records.
type referee struct {
	t   *testing.T
	aws *awsemu.Emulator

	mu       sync.Mutex
	scene    string
	promises map[string][]promise // by token
	// The agent is away from awayFrom, until awayUntil unless that is earlier.
	awayFrom, awayUntil time.Time
	// stoppedAt is when it last died. An answer from before then promises nothing.
	stoppedAt   time.Time
	counts      map[string]int
	errorBodies map[string]struct{}
}

func newReferee(t *testing.T, aws *awsemu.Emulator) *referee {
	return &referee{t: t, aws: aws, promises: map[string][]promise{}, counts: map[string]int{}, errorBodies: map[string]struct{}{}}
}

func (r *referee) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *referee) setScene(name string)     { r.locked(func() { r.scene = name }) }
func (r *referee) count(what string, n int) { r.locked(func() { r.counts[what] += n }) }
func (r *referee) agentStopping()           { r.locked(func() { r.awayFrom = time.Now() }) }
func (r *referee) agentBack()               { r.locked(func() { r.awayUntil = time.Now() }) }

func (r *referee) agentStopped(stateLost bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stoppedAt = time.Now()
	for token, promises := range r.promises {
		r.promises[token] = slices.DeleteFunc(promises, func(p promise) bool { return stateLost || r.awayFrom.Sub(p.made) < unsaved })
	}
}

// judge returns the role that the request got, or "".
func (r *referee) judge(q request) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var role string
	var err error
	if q.err == nil && q.reply.OK() {
		role, err = r.judgeServed(q)
	} else {
		err = r.judgeFailed(q)
	}
	if err != nil {
		if r.counts["violations"]++; r.counts["violations"] <= 10 {
			r.t.Errorf("%s, during %s, pod %s: %v", q.ended.Format(time.StampMilli), r.scene, q.pod.Name, err)
		}
	}
	return role
}

func (r *referee) judgeServed(q request) (string, error) {
	r.counts["served"]++
	session, ok := r.aws.Session(q.reply.AccessKeyID)
	role := path.Base(session.RoleARN)
	switch {
	case !ok || session.SecretAccessKey != q.reply.SecretAccessKey || session.SessionToken != q.reply.Token:
		return "", errors.New("got credentials that AWS did not issue")
	case session.PodUID != string(q.pod.UID) || !strings.HasPrefix(role, q.pod.Spec.ServiceAccountName+"-"):
		return "", fmt.Errorf("got role %s of pod %s (%s)", role, session.Pod, session.PodUID)
	case !q.began.Before(session.Ends):
		return "", fmt.Errorf("got credentials that expired %s before", q.began.Sub(session.Ends))
	case q.reply.Expiration.After(session.Expiration):
		return "", fmt.Errorf("was told %s, but its credentials expire at %s", q.reply.Expiration, session.Expiration)
	}
	until, promises := session.Requested.Add(lifetime-tail), r.promises[q.token]
	if q.began.After(r.stoppedAt) && !slices.ContainsFunc(promises, func(p promise) bool { return p.until.Equal(until) }) {
		r.promises[q.token] = append(promises, promise{q.ended, until})
	}
	return role, nil
}

func (r *referee) judgeFailed(q request) error {
	if q.err != nil {
		if q.ended.After(r.awayFrom) && (r.awayUntil.Before(r.awayFrom) || q.began.Before(r.awayUntil)) {
			r.counts["lost while the agent was dead"]++
			return nil
		}
		return fmt.Errorf("got no answer from a running agent: %w", q.err)
	}
	r.errorBodies[q.reply.Body] = struct{}{}
	r.counts["refused with nothing cached: "+q.reply.Code]++
	for _, p := range r.promises[q.token] {
		if q.ended.Before(p.until) {
			return fmt.Errorf("has credentials cached for %s more, and got %s", p.until.Sub(q.ended), q.reply)
		}
	}
	return nil
}

func (r *referee) summarize() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, what := range slices.Sorted(maps.Keys(r.counts)) {
		r.t.Logf("%7d %s", r.counts[what], what)
	}
	if r.counts["state files damaged"] == 0 {
		r.t.Error("the agent saved no state to damage")
	}
}
