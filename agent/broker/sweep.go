package broker

import (
	"maps"
	"net/netip"
	"slices"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

// Sweep catches what no event announces: tokens that have run out, pods that check
// refuses, associations that have lapsed, and timers that stood still while the node hibernated.
func (b *Broker) Sweep(check func(token.Pod) *fault.Error) {
	var pods []token.Pod
	b.update(func(now session.Now) {
		for e := range b.all {
			if expiry := e.token().CheckExpiry(now.Wall); expiry != nil && !e.session.HasCredentials(now.Time) {
				b.remove(e, expiry)
			} else if e.source != nil && now.Sub(e.session.LastAsked()) > unverifiedIdle {
				b.remove(e, e.source.refusal())
			}
		}
		for account := range b.accounts {
			b.readAssociations(account, now)
		}
		maps.DeleteFunc(b.sources, func(_ netip.Addr, s *source) bool {
			return len(s.entries) == 0 && s.rejections.TokensAt(now.Time) >= rejectionBurst
		})
		b.scheduler.Prune(now.Time)
		pods = slices.Collect(maps.Keys(b.entries))
	})
	for _, pod := range pods {
		if refusal := check(pod); refusal != nil && !refusal.Temporary() {
			b.Drop(pod, refusal)
		}
	}
}

// Report describes the pod with a UID, or returns nil if it has not asked.
func (b *Broker) Report(uid string) *report.AgentPod {
	b.mu.Lock()
	defer b.mu.Unlock()
	var found *entry
	for e := range b.all {
		// An unverified token's claim is good enough for a diagnosis when there is nothing better.
		if e.pod.UID == uid && (found == nil || e.source == nil) {
			found = e
		}
	}
	if found == nil {
		return nil
	}
	return found.session.Report(b.config.Steady())
}
