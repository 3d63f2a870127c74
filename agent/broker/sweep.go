package broker

import (
	"maps"
	"net/netip"
	"slices"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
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
