package broker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/pause"
)

// saved is a pod's file. Its tokens are there so that a restart can renew, and
// need not have AWS check them again.
type saved struct {
	Tokens []string `json:"tokens"`
	session.Saved
}

const (
	filePattern = "pod-*"
	// saveDelay lets a burst of first requests have their answers before their files are written.
	saveDelay = 250 * time.Millisecond
)

func fileName(pod token.Pod) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s/%s/%s", pod.Account, pod.Name, pod.UID))
	return fmt.Sprintf("pod-%x", sum[:16])
}

// markDirty has Run bring a pod's file in line with its entry.
func (b *Broker) markDirty(pod token.Pod) {
	if b.config.State != nil {
		b.dirty[pod] = true
		pause.Wake(b.unsaved)
	}
}

func (b *Broker) keepSaving(ctx context.Context) {
	for pause.For(ctx, time.Hour, b.unsaved) && pause.For(ctx, saveDelay, nil) {
		b.save()
	}
}

func (b *Broker) save() {
	files := map[token.Pod]saved{}
	b.mu.Lock()
	for pod := range b.dirty {
		var file saved
		if e := b.entries[pod]; e != nil {
			if kept, ok := e.session.Saved(); ok {
				file.Saved = kept
				for _, t := range e.tokens {
					file.Tokens = append(file.Tokens, t.Raw)
				}
			}
		}
		files[pod] = file
	}
	clear(b.dirty)
	b.mu.Unlock()
	for pod, file := range files {
		if file.Tokens == nil {
			b.config.State.Remove(fileName(pod))
		} else {
			state.Save(b.config.State, fileName(pod), file)
		}
	}
}

func (b *Broker) restore(now session.Now) {
	for _, name := range b.config.State.Names(filePattern) {
		file, ok := state.Load[saved](b.config.State, name)
		if !ok || !b.restorePod(name, file, now) {
			b.config.State.Remove(name)
		}
	}
}

// restorePod takes in a file only if it is whole and all about the pod that it is named after.
func (b *Broker) restorePod(name string, file saved, now session.Now) bool {
	var tokens []*token.Token
	for _, raw := range file.Tokens {
		t, refusal := token.Parse(raw)
		if refusal != nil || fileName(t.Pod) != name {
			return false
		}
		t.Verified, tokens = true, append(tokens, t)
	}
	if len(tokens) == 0 {
		return false
	}
	pod := tokens[0].Pod
	s, ok := session.Restore(&b.config.Policy, pod.Account, file.Saved, now)
	if !ok {
		return false
	}
	e := b.addPod(pod, s, now)
	for _, t := range tokens {
		b.addToken(e, t)
	}
	b.advance(e, now)
	return true
}
