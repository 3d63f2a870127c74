package broker_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

var seeds = flag.Uint64("broker.seeds", 12, "how many random histories to play")

// ceiling is low enough for a history to reach it often.
var ceiling = scheduler.Rate{PerSecond: 20, Burst: 30}

// mirrorState is one service account's association, as the watcher last reported it.
type mirrorState struct {
	version int
	role    string
	since   time.Time
	// hidden is set while there is a change that the watcher has not reported.
	hidden *mirrorState
	// reachesAuth is when EKS Auth has the latest change.
	reachesAuth time.Time
}

// history plays random events against real sessions and a real scheduler, and judges every answer.
type history struct {
	*world
	random   *rand.Rand
	requests sync.WaitGroup
	// ctx ends the requests to the running broker.
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time

	lock   sync.Mutex
	states map[string]*mirrorState
	// watching holds the pods that were served while their association was settled and readable. Their
	// sessions see each later change. One that starts just after a deletion has no way to know of it.
	watching map[string]bool
	checked  map[string]int
}

func TestRandomHistories(t *testing.T) {
	checked := map[string]int{}
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			config := defaults()
			config.Limits.Ceiling = ceiling
			inWorld(t, config, func(t *testing.T, w *world) {
				h := &history{
					world: w, random: rand.New(rand.NewPCG(seed, 0)), cancel: func() {},
					states: map[string]*mirrorState{}, watching: map[string]bool{}, checked: checked,
				}
				w.dir = t.TempDir()
				w.with(func(f *facts) { f.lifetime = 40 * time.Minute })
				w.settled("hog", "hog")
				w.settled("quiet", "quiet")
				h.restart()
				for range 300 {
					h.step()
					time.Sleep(time.Duration(1+h.random.Int64N([]int64{100, 100, 3000, 3000, 60_000, 400_000}[h.random.IntN(6)])) * time.Millisecond)
				}
				h.restart()
			})
		})
	}
	t.Log(checked)
	for _, property := range []string{"served", "stale", "at the ceiling", "beside a hog"} {
		if checked[property] == 0 {
			t.Errorf("no history met the case %q", property)
		}
	}
}

func (h *history) locked(do func()) {
	h.lock.Lock()
	defer h.lock.Unlock()
	do()
}

func (h *history) step() {
	account := []string{"eks-a", "eks-b", "declared"}[h.random.IntN(3)]
	pod := fmt.Sprint(account, "-", h.random.IntN(3))
	switch n := h.random.IntN(100); {
	case n < 50:
		h.request(account, pod)
	case n < 68:
		h.change(account)
		time.Sleep(time.Duration(1+h.random.IntN(5000)) * time.Millisecond)
		h.request(account, pod)
	case n < 78:
		cause := []report.Cause{"", "", "", report.UpstreamUnavailable, report.Throttled}[h.random.IntN(5)]
		h.with(func(f *facts) { f.outage = cause })
	case n < 84:
		h.setBlind(h.random.IntN(4) == 0)
	case n < 89:
		step := []time.Duration{0, 0, 0, 2 * time.Hour, -2 * time.Hour}[h.random.IntN(5)]
		h.with(func(f *facts) { f.wallStep = step })
	case n < 94:
		h.restart()
	case n < 97:
		h.locked(func() { delete(h.watching, pod) })
		h.Drop(h.token(account, pod).Pod, fault.New(report.PodGone, association.Account{}, ""))
	default:
		h.hog()
	}
}

func (h *history) change(account string) {
	h.lock.Lock()
	defer h.lock.Unlock()
	state := h.states[account]
	if state == nil {
		state = &mirrorState{}
		h.states[account] = state
	}
	if state.hidden != nil {
		return
	}
	// The same role again is a change of policy.
	next := mirrorState{version: state.version + 1, role: []string{"", "x", "y", "x", "y"}[h.random.IntN(5)], since: time.Now()}
	if account == "declared" {
		if next.role != "" {
			next.role = strconv.Itoa(next.version)
		}
		h.declare(account, next.role)
	} else {
		var id string
		h.announce(account, func(set *association.Set) {
			was := set.Mirrored
			if set.Mirrored = newAssociation(association.EKS, next.role); next.role != "" {
				if id = was.ID; id == "" {
					id = fmt.Sprint("a-", next.version)
				}
				set.Mirrored.ID, set.Mirrored.Modified = id, was.Exists()
			}
		})
		lag := max(time.Duration(h.random.IntN(2)*h.random.IntN(89_000))*time.Millisecond, time.Until(state.reachesAuth)+time.Microsecond)
		next.reachesAuth = time.Now().Add(lag)
		role, version := next.role, next.version
		time.AfterFunc(lag, func() {
			h.with(func(f *facts) { f.roles[account], f.ids[account], f.versions[account] = role, id, version })
		})
	}
	if h.snapshot().blind {
		state.hidden = &next
	} else {
		*state = next
	}
}

type conditions struct{ blind, stepped, outage bool }

func (h *history) snapshot() (c conditions) {
	h.with(func(f *facts) { c = conditions{blind: f.blind, stepped: f.wallStep != 0, outage: f.outage != ""} })
	return c
}

func (h *history) setBlind(blind bool) {
	h.lock.Lock()
	defer h.lock.Unlock()
	h.with(func(f *facts) { f.blind = blind })
	h.Sweep(func(token.Pod) *fault.Error { return nil })
	for account, state := range h.states {
		if state.hidden != nil && !blind {
			state.hidden.since = time.Now()
			h.states[account] = state.hidden
		}
	}
	h.forgetPodsWithoutCredentials()
}

// forgetPodsWithoutCredentials follows a restart or a sweep, which may end such a pod's session. The caller holds lock.
func (h *history) forgetPodsWithoutCredentials() {
	for pod := range h.watching {
		if found := h.Report("uid-" + pod); found == nil || found.Credentials == nil {
			delete(h.watching, pod)
		}
	}
}

func (h *history) request(account, pod string) {
	t, ctx := h.token(account, pod), h.ctx
	h.requests.Go(func() {
		if a := h.askFrom(ctx, t, "10.0.0.1"); a.key != "" {
			h.locked(func() { h.judge(account, pod, a) })
		}
	})
}

func (h *history) judge(account, pod string, a answer) {
	h.checked["served"]++
	fields := strings.Fields(a.key)
	number, _ := strconv.Atoi(fields[2])
	version, _ := strconv.Atoi(fields[3])
	var ends time.Time
	h.with(func(f *facts) { ends = f.calls[number-1].at.Add(f.lifetime) })
	if a.pod != pod || !time.Now().Before(ends) || a.expires.After(ends) {
		h.t.Errorf("%s got the credentials of %s, which end in %s, and was told %s", pod, a.pod, time.Until(ends), time.Until(a.expires))
	}
	state, now := h.states[account], h.snapshot()
	if state == nil || !state.since.Before(time.Now()) {
		return
	}
	stale := version < state.version
	if account == "declared" {
		stale = a.is != state.role
	}
	if stale && h.watching[pod] {
		h.checked["stale"]++
		if left := time.Until(a.expires); left > 15*time.Minute+time.Second || account == "declared" && state.role == "" {
			h.t.Errorf("%s was told that %q lasts %s, %s after change %d to %q", pod, a.key, left, time.Since(state.since), state.version, state.role)
		}
	}
	if !now.blind && !now.stepped && time.Since(state.since) > 90*time.Second {
		h.watching[pod] = true
	}
}

// hog has one service account ask for far more than the ceiling allows, while another starts one pod.
func (h *history) hog() {
	if h.snapshot().outage {
		return
	}
	name := fmt.Sprint(h.random.Int())
	var pods []*token.Token
	for i := range 100 {
		pods = append(pods, h.token("hog", fmt.Sprint("hog-", name, "-", i)))
	}
	for _, t := range pods {
		h.requests.Go(func() { h.askFrom(h.ctx, t, "10.0.0.1") })
	}
	time.Sleep(time.Millisecond)
	quiet := h.token("quiet", "quiet-"+name)
	h.expect(quiet, "quiet", time.Second)
	for _, t := range append(pods, quiet) {
		h.Drop(t.Pod, fault.New(report.PodGone, association.Account{}, ""))
	}
	h.locked(func() { h.checked["beside a hog"]++ })
}

// restart also checks the calls of the broker that ends against the ceiling.
func (h *history) restart() {
	h.cancel()
	h.requests.Wait()
	h.stop()
	bucket := rate.NewLimiter(rate.Limit(ceiling.PerSecond), ceiling.Burst)
	for _, at := range h.calls("", h.started) {
		bucket.ReserveN(at, 1)
		if left := bucket.TokensAt(at); left < -0.001 {
			h.t.Fatalf("the calls passed the ceiling by %.1f", -left)
		} else if left < 1 {
			h.checked["at the ceiling"]++
		}
	}
	time.Sleep(time.Millisecond)
	h.started = time.Now()
	h.ctx, h.cancel = context.WithCancel(h.t.Context())
	h.world.restart()
	h.locked(h.forgetPodsWithoutCredentials)
}
