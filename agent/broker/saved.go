package broker

import (
	"crypto/sha256"
	"fmt"
	"time"

	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/report"
)

// saved is a pod's file. Its tokens are there so that a restart can renew, and
// need not have AWS judge them again.
type saved struct {
	Tokens []string        `json:"tokens"`
	Grant  *grant          `json:"grant"`
	Last   report.Exchange `json:"last"`
}

const filePattern = "pod-*"

func fileName(pod token.Pod) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s", pod.Account, pod.Name, pod.UID))
	return fmt.Sprintf("pod-%x", sum[:16])
}

// markDirty has Run bring a pod's file in line with its entry. The caller holds mu.
func (b *Broker) markDirty(pod token.Pod) {
	if b.config.State == nil || !b.config.caches() {
		return
	}
	b.dirty[pod] = true
	pause.Wake(b.unsaved)
}

func (b *Broker) save() {
	files := map[string]saved{}
	b.mu.Lock()
	for pod := range b.dirty {
		var file saved
		if e := b.entries[pod]; e != nil {
			file.Grant, file.Last = e.grant, e.last
			for _, t := range e.tokens {
				file.Tokens = append(file.Tokens, t.Raw)
			}
		}
		files[fileName(pod)] = file
	}
	clear(b.dirty)
	b.mu.Unlock()
	for name, file := range files {
		if file.Grant == nil {
			b.config.State.Remove(name)
		} else {
			state.Save(b.config.State, name, file)
		}
	}
}

func (b *Broker) restore() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.config.Steady()
	for _, name := range b.config.State.Names(filePattern) {
		file, ok := state.Load[saved](b.config.State, name)
		if !ok || !b.restorePod(name, file, now) {
			b.config.State.Remove(name)
		}
	}
}

// restorePod takes in a file only if it is whole and all about the pod that it is named after.
func (b *Broker) restorePod(name string, file saved, now time.Time) bool {
	g := file.Grant
	if !b.config.caches() || !g.valid(now) || g.Credentials == nil || g.IssuedAt.After(now) || len(file.Tokens) == 0 {
		return false
	}
	tokens := make([]*token.Token, len(file.Tokens))
	for i, raw := range file.Tokens {
		t, refusal := token.Parse(raw)
		if refusal != nil || fileName(t.Pod) != name {
			return false
		}
		t.Verified, tokens[i] = true, t
	}
	var e *entry
	for _, t := range tokens {
		e = b.podEntry(t, now)
	}
	g.body = render(g.Credentials, g.Credentials.Expires)
	e.grant, e.last, e.endedAt = g, file.Last, g.IssuedAt
	e.firstAsked, e.windowEnd, e.confirmAt = time.Time{}, now, now.Add(settleTime)
	e.doubted = e.account.doubts(g.Credentials)
	delete(b.dirty, e.pod)
	b.advance(e, now)
	return true
}
