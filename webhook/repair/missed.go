package repair

import (
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/names"
	"podcreds.io/podcreds/webhook/watches"
)

// missed is a pod that has an association which would wire it, and lacks that wiring.
type missed struct {
	pod     watches.Pod
	rule    wiring.Rule
	verdict eviction.Verdict
	// young is set if it was found while under eviction.YoungFor old.
	young bool
	// confirmed is false while its EKS association may have been deleted before it came.
	confirmed bool
	announced bool
	// retryAt is the earliest time for another try to evict it, after a wait of pause.
	retryAt time.Time
	pause   time.Duration
}

// absorb judges the pods that the changes concern, and reports whether there may be something to do.
func (t *term) absorb(pods map[kube.Key]bool, scopes map[names.Scope]bool) (concerned bool) {
	if pods == nil {
		pods = map[kube.Key]bool{}
	}
	if len(scopes) > 0 {
		for key, pod := range t.watches.Pods.All {
			if pod.Unwired && inAny(scopes, pod.Template.Value().Account) {
				pods[key] = true
			}
		}
	}
	for key := range pods {
		pod, presence := t.watches.Pods.Get(key)
		was := t.missed[key] != nil
		if !t.judge(key, pod) {
			delete(t.missed, key)
		}
		// Whose pod it was that has gone is no longer known.
		sibling := len(t.followed) > 0 && (presence != kube.Present || t.followed[pod.Template.Value().Controller.UID])
		concerned = concerned || was || sibling || t.missed[key] != nil
	}
	t.unwired.Store(int64(len(t.missed)))
	return concerned
}

func inAny(scopes map[names.Scope]bool, account association.Account) bool {
	covering := names.Covering(account)
	return scopes[covering[0]] || scopes[covering[1]] || scopes[covering[2]]
}

// judge reports whether a pod is missed, and if so brings its state up to date.
func (t *term) judge(key kube.Key, pod watches.Pod) bool {
	if !pod.Unwired || pod.Terminating {
		return false
	}
	template := pod.Template.Value()
	known := t.config.Facts.Get(template.Account, template.HostNetwork)
	if known.Sources().Winner() == "" || known.AccountIs == kube.Unknown || known.NamespaceIs == kube.Unknown || known.Unselected {
		return false
	}
	decision := t.config.Settings.Decide(template.View(), known.Facts)
	if !eviction.IsMissed(decision.Rule) || decision.Route == wiring.Unreachable {
		return false
	}
	m := t.missed[key]
	if m == nil || m.pod.UID != pod.UID {
		m = &missed{young: time.Since(time.Unix(pod.Created, 0)) < eviction.YoungFor}
		t.missed[key] = m
	}
	m.pod, m.rule, m.confirmed = pod, decision.Rule, m.confirmed || !known.Mirrored || decision.Rule != wiring.RuleEKS
	m.verdict = t.config.Eviction.Judge(eviction.Pod{
		Account: template.Account, Controller: template.Controller, Failing: !pod.Ready && pod.Restarted, Young: m.young,
		LateBound: decision.LateBound, AvoidsDisruption: template.AvoidsDisruption, Repair: template.Repair,
	}, &known.Facts)
	return true
}

// confirm waits for EKS to list each association after its pod's creation. A pod that rightly
// went back to IRSA would otherwise look missed, until the mirror saw the deletion.
func (t *term) confirm() {
	const recheckAfter = 500 * time.Millisecond
	for _, m := range t.missed {
		m.confirmed = m.confirmed || t.config.Confirms(m.pod.Template.Value().Account, time.Unix(m.pod.Created+1, 0))
		if !m.confirmed {
			t.due(time.Now().Add(recheckAfter))
		}
	}
}

// owners gathers the pods of each owner that has one to evict or an eviction in the ledger.
func (t *term) owners() map[digest]*owner {
	owners := map[digest]*owner{}
	of := func(id digest) *owner {
		if owners[id] == nil {
			owners[id] = &owner{evictions: map[digest]entry{}}
		}
		return owners[id]
	}
	for _, e := range t.ledger.entries {
		of(e.owner).evictions[e.place] = e
	}
	for _, m := range t.missed {
		if m.confirmed && m.verdict.Evicts() {
			of(ownerOf(m.pod.Template.Value()))
		}
	}
	clear(t.followed)
	if len(owners) == 0 {
		return nil
	}
	byTemplate := map[watches.Shared]*owner{}
	for key, pod := range t.watches.Pods.All {
		o, seen := byTemplate[pod.Template]
		if !seen {
			o = owners[ownerOf(pod.Template.Value())]
			byTemplate[pod.Template] = o
		}
		if o != nil {
			t.followed[pod.Template.Value().Controller.UID] = true
			o.members = append(o.members, t.member(key, pod))
		}
	}
	return owners
}

// ownerOf tells revisions apart, since a new one may be wired where the last was not.
func ownerOf(template watches.Template) digest {
	return digestOf(template.Controller.UID + "/" + template.Revision)
}

func (t *term) member(key kube.Key, pod watches.Pod) member {
	m := member{Pod: pod, key: key}
	if state := t.missed[key]; state != nil && state.confirmed && state.pod == pod {
		m.verdict = state.verdict
	}
	switch pod.Template.Value().Controller.Kind {
	case "DaemonSet":
		// By UID, since node names are reused. A pod that has no node yet waits for one.
		node, presence := t.watches.Nodes.Get(kube.Key{Name: pod.Node.Value()})
		if m.place = digestOf(node.UID); presence != kube.Present {
			m.verdict = ""
		}
	case "StatefulSet":
		m.place = digestOf(key.Name)
	}
	return m
}
