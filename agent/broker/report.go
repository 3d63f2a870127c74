package broker

import (
	"context"
	"time"

	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/report"
)

const (
	// recheckWait is well within the time that the CLI waits for a report.
	recheckWait = 4 * time.Second
	recheckPoll = 20 * time.Millisecond
)

// Report describes the pod with a UID, or returns nil if it has not asked.
func (b *Broker) Report(uid string) *report.AgentPod { return b.report(uid, time.Time{}) }

// Recheck is Report after one more try for a pod that has no credentials, since its last refusal may have been cured.
func (b *Broker) Recheck(ctx context.Context, uid string) *report.AgentPod {
	var began time.Time
	b.update(func(now session.Now) {
		if e := b.find(uid); e != nil && e.session.Rechecked(now.Time) {
			began = now.Time
			b.advance(e, now)
		}
	})
	ctx, cancel := context.WithTimeout(ctx, recheckWait)
	defer cancel()
	for {
		pod := b.report(uid, began)
		if pod == nil || began.IsZero() || pod.Rechecked || pod.Credentials != nil || !pause.For(ctx, recheckPoll, nil) {
			return pod
		}
	}
}

func (b *Broker) report(uid string, recheckAt time.Time) (pod *report.AgentPod) {
	b.update(func(now session.Now) {
		if e := b.find(uid); e != nil {
			pod = e.session.Report(now, recheckAt)
		}
	})
	return pod
}

func (b *Broker) find(uid string) (found *entry) {
	for e := range b.all {
		// An unverified token's claim is good enough for a diagnosis when there is nothing better.
		if e.pod.UID == uid && (found == nil || e.source == nil) {
			found = e
		}
	}
	return found
}
