package broker

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

// unjudgedIdle is how long an unjudged token's entry, and so its closed window, outlasts its last request.
const unjudgedIdle = 10 * time.Minute

// Sweep catches what no event announces: tokens that have run out, pods that
// check refuses, and associations that went while the agent was not running.
func (b *Broker) Sweep(check func(token.Pod) *fault.Error) {
	b.mu.Lock()
	now, wall := b.config.Steady(), b.config.Wall()
	for e := range b.all {
		expiry := e.token().CheckExpiry(wall)
		switch {
		case expiry != nil && !e.grant.valid(now):
			b.remove(e, expiry)
		case e.source != nil && now.Sub(e.lastAsked) > unjudgedIdle:
			b.remove(e, e.failure)
		default:
			b.advance(e, now)
		}
	}
	maps.DeleteFunc(b.sources, func(_ netip.Addr, s *source) bool {
		return s.entries == 0 && s.failures.TokensAt(now) >= unjudgedBurst
	})
	pods, accounts := slices.Collect(maps.Keys(b.entries)), slices.Collect(maps.Keys(b.accounts))
	b.mu.Unlock()

	for _, pod := range pods {
		if refusal := check(pod); refusal != nil && !refusal.Temporary() {
			b.Drop(pod, refusal)
		}
	}
	for _, name := range accounts {
		b.Changed(name)
	}
}

// Report describes the pod with a UID, or returns nil if it has not asked.
func (b *Broker) Report(uid string) *report.AgentPod {
	b.mu.Lock()
	defer b.mu.Unlock()
	var found *entry
	for e := range b.all {
		// An unjudged token's claim is good enough for a diagnosis when there is nothing better.
		if e.pod.UID == uid && (found == nil || e.source == nil) {
			found = e
		}
	}
	if found == nil {
		return nil
	}
	pod := &report.AgentPod{}
	if last := found.last; last.Cause != "" {
		pod.Last = &last
	}
	if found.grant.valid(b.config.Steady()) {
		c := found.grant.Credentials
		pod.Credentials = &report.Credentials{Origin: c.Origin, Role: c.Role, AccessKeyID: c.AccessKeyID, Expires: c.Expires}
	}
	return pod
}
