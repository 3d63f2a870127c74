package repair

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"unique"

	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/watches"
)

// workload plays a controller and its kubelets, one random step at a time.
type workload struct {
	owner
	random   *rand.Rand
	template watches.Shared
	// wires and works say what becomes of a replacement.
	wires, works bool
	now          int64
	// owed has the place of each pod that is yet to be replaced.
	owed    []digest
	evicted []member
}

func newWorkload(seed uint64, kind string, wires, works bool) *workload {
	w := &workload{
		owner: owner{evictions: map[digest]entry{}}, random: rand.New(rand.NewPCG(seed, 0)), wires: wires, works: works,
		template: unique.Make(watches.Template{Controller: wiring.Controller{APIVersion: "apps/v1", Kind: kind}}),
	}
	for i := range 10 {
		place := digest(0)
		if kind == "DaemonSet" {
			place = digest(i)
		}
		w.add(place, false).Ready = true
	}
	return w
}

func (w *workload) add(place digest, wired bool) *member {
	name := fmt.Sprint("pod-", w.random.Uint64())
	m := member{key: kube.Key{Name: name}, place: place, Pod: watches.Pod{UID: name, Template: w.template, Created: w.now, Unwired: !wired}}
	if !wired {
		m.verdict = eviction.Young
	}
	w.members = append(w.members, m)
	return &w.members[len(w.members)-1]
}

func (w *workload) step() {
	w.now += int64(tick.Seconds())
	i := w.random.IntN(len(w.members))
	switch m := &w.members[i]; w.random.IntN(4) {
	case 0:
		w.repair()
	case 1:
		if len(w.owed) > 0 {
			w.add(w.owed[0], w.wires)
			w.owed = w.owed[1:]
		}
	default:
		if m.Terminating {
			w.members = slices.Delete(w.members, i, i+1)
		} else if m.Unwired || w.works {
			m.Ready = true
		}
	}
}

func (w *workload) repair() {
	for _, place := range w.repaired() {
		delete(w.evictions, place)
	}
	for _, c := range w.candidates() {
		w.evictions[c.place] = entry{place: c.place, pod: digestOf(c.UID), newest: w.newest()[c.place]}
		// The API server may refuse an eviction that has been recorded.
		if w.random.IntN(4) > 0 {
			m := &w.members[slices.IndexFunc(w.members, func(m member) bool { return m.UID == c.UID })]
			m.Terminating, m.verdict = true, ""
			w.evicted, w.owed = append(w.evicted, c), append(w.owed, c.place)
		}
	}
}

func (w *workload) serving() (count int) {
	for _, m := range w.members {
		if m.Ready && !m.Terminating {
			count++
		}
	}
	return count
}

func TestReadyPodsGoOneAtATime(t *testing.T) {
	for _, kind := range []string{"ReplicaSet", "DaemonSet"} {
		for name, c := range map[string]struct {
			wires, works bool
			evictions    int
		}{
			"the replacements work":         {true, true, 10},
			"their trust policy refuses":    {true, false, 1},
			"they are missed in their turn": {false, true, 1},
		} {
			for seed := range uint64(30) {
				w := newWorkload(seed, kind, c.wires, c.works)
				for range 2000 {
					if w.step(); w.serving() < 9 {
						t.Fatalf("%s, %s, seed %d: only %d of 10 pods serve", kind, name, seed, w.serving())
					}
				}
				if len(w.evicted) != c.evictions || c.evictions == 10 && len(w.evictions) > 0 {
					t.Errorf("%s, %s, seed %d: %d evictions, and %d left in the ledger", kind, name, seed, len(w.evicted), len(w.evictions))
				}
			}
		}
	}
}

func TestPodsThatAreNotReadyGoFirst(t *testing.T) {
	w := newWorkload(1, "DaemonSet", true, true)
	w.members[3].Ready, w.members[7].Ready = false, false
	if found := w.candidates(); len(found) != 2 || found[0].Ready || found[1].Ready {
		t.Errorf("the candidates are %+v", found)
	}
}

func TestJobsKeepTheirLastTry(t *testing.T) {
	for _, c := range []struct {
		change func(*job)
		spare  bool
	}{
		{func(j *job) { j.Status.Failed = 1 }, true},
		{func(j *job) { j.Status.Failed = 2 }, false},
		{func(j *job) { j.Status.Terminating, j.Status.Uncounted.Failed = 1, []string{"uid"} }, false},
		{func(j *job) { j.Spec.BackoffLimitPerIndex = new(0) }, false},
		{func(j *job) { j.Spec.PodFailurePolicy = &struct{}{} }, false},
	} {
		var j job
		j.Spec.BackoffLimit = 2
		if c.change(&j); j.hasTryToSpare() != c.spare {
			t.Errorf("%+v", j)
		}
	}
}
