package repair

import (
	"cmp"
	"slices"
	"time"

	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/webhook/watches"
)

// tick is how old a place's newest pod must be before an eviction. Creation times are
// whole seconds, and the replacement's has to be later than all before it.
const tick = 2 * time.Second

// member is one pod of an owner.
type member struct {
	watches.Pod
	key kube.Key
	// place is where its replacement will appear: a DaemonSet's node, a StatefulSet's name, or else anywhere.
	place digest
	// verdict is empty unless the pod is missed.
	verdict eviction.Verdict
}

// owner is one controller's pods at one revision, and its evictions. Its methods are pure.
type owner struct {
	members []member
	// evictions holds the latest one in each place.
	evictions map[digest]entry
}

func (o *owner) has(match func(*member) bool) bool {
	for i := range o.members {
		if match(&o.members[i]) {
			return true
		}
	}
	return false
}

// follows reports whether a pod came after the eviction in its place.
func (o *owner) follows(m *member) bool {
	e, evicted := o.evictions[m.place]
	return evicted && m.Created > e.newest
}

// stopped reports whether a replacement is not wired, so that more evictions would only loop.
func (o *owner) stopped() bool {
	return o.has(func(m *member) bool { return m.Unwired && o.follows(m) })
}

// repaired returns the places whose eviction need not be remembered: only wired pods are left, and a new one is Ready.
func (o *owner) repaired() (places []digest) {
	done := map[digest]bool{}
	for i := range o.members {
		if m := &o.members[i]; !m.Unwired && m.Ready && o.follows(m) {
			done[m.place] = true
		}
	}
	for _, m := range o.members {
		if m.Unwired {
			delete(done, m.place)
		}
	}
	for place := range done {
		places = append(places, place)
	}
	return places
}

// newest returns the latest creation time in each place.
func (o *owner) newest() map[digest]int64 {
	newest := map[digest]int64{}
	for _, m := range o.members {
		newest[m.place] = max(newest[m.place], m.Created)
	}
	return newest
}

// candidates returns the pods that may go now, in the order in which to try them. After
// one that is Ready or a Job's has gone, the others must be judged again.
func (o *owner) candidates() []member {
	if o.stopped() {
		return nil
	}
	found := slices.DeleteFunc(slices.Clone(o.members), func(m member) bool { return !m.verdict.Evicts() })
	// Ready pods wait for the others, whose replacements show whether the new role works.
	if slices.ContainsFunc(found, func(m member) bool { return !m.Ready }) {
		found = slices.DeleteFunc(found, func(m member) bool { return m.Ready })
	}
	slices.SortFunc(found, func(a, b member) int {
		return cmp.Or(cmp.Compare(b.Created, a.Created), cmp.Compare(a.key.Name, b.key.Name))
	})
	if len(found) == 0 || !found[0].goesAlone() {
		return found
	}
	// An eviction that was recorded and then refused is tried again before any other.
	next := found[max(0, slices.IndexFunc(found, func(m member) bool { return o.evictions[m.place].pod == digestOf(m.UID) }))]
	if !o.settled(&next) {
		return nil
	}
	return []member{next}
}

func (m *member) goesAlone() bool { return m.Ready || eviction.IsJob(m.Template.Value().Controller) }

// settled reports whether every other eviction has ended in a wired and Ready replacement.
func (o *owner) settled(next *member) bool {
	for place, e := range o.evictions {
		// A node may have gone for good after an eviction long ago.
		longAgo := next.Created-e.newest > int64(eviction.YoungFor.Seconds())
		if !longAgo && e.pod != digestOf(next.UID) && !o.has(func(m *member) bool { return m.place == place && o.follows(m) }) {
			return false
		}
	}
	return !o.has(func(m *member) bool {
		if m.Unwired {
			return m.Terminating
		}
		return !m.Ready && !m.Terminating && m.Created >= next.Created
	})
}
