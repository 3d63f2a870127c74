package broker

import (
	"context"
	"net/netip"
	"slices"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

// maxHeld is the most requests that one pod may have waiting.
const maxHeld = 256

// request is a caller of Get that is being held.
type request struct {
	session.Request
	entry *entry
	// answer has room for the one answer that is sent.
	answer chan session.Answer
}

// Get returns the body of the answer to a token, waiting for it if that may
// help. The body is shared and must not be changed. Both results are nil if ctx
// ends first, or Run has. Source is asked for only when the token is not verified.
func (b *Broker) Get(ctx context.Context, t *token.Token, source func() netip.Addr) ([]byte, *fault.Error) {
	if body := b.cached(t); body != nil {
		return body, nil
	}
	var answer session.Answer
	var held *request
	b.update(func(now session.Now) { answer, held = b.ask(t, source, now) })
	if held != nil {
		select {
		case answer = <-held.answer:
		case <-ctx.Done():
			b.update(func(session.Now) { b.abandon(held) })
		}
	}
	return answer.Body, answer.Refusal
}

// cached is the path of nearly every request. It allocates nothing and sets no timer.
func (b *Broker) cached(t *token.Token) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[t.Pod]; e != nil && slices.Contains(e.tokens, t) {
		return e.session.Cached(b.config.Steady())
	}
	return nil
}

func (b *Broker) ask(t *token.Token, source func() netip.Addr, now session.Now) (session.Answer, *request) {
	e, refusal := b.entryOf(t, source, now)
	if refusal != nil {
		return session.Answer{Refusal: refusal}, nil
	}
	asked := e.session.Asked(now.Time)
	b.advance(e, now)
	// Whether a request is held can depend on whether its call has been sent.
	if b.sendCalls(now); !b.has(e) {
		return session.Answer{Refusal: e.source.refusal()}, nil
	}
	answer := e.session.Answer(asked, now.Time)
	switch {
	case answer.HoldUntil.IsZero():
		b.advance(e, now)
		return answer, nil
	case len(e.held) >= maxHeld:
		return session.Answer{Refusal: fault.New(report.TooManyRequests, t.Pod.Account, "pod "+t.Pod.Name+" has too many requests waiting")}, nil
	}
	r := &request{Request: asked, entry: e, answer: make(chan session.Answer, 1)}
	e.held = append(e.held, r)
	b.held++
	b.advance(e, now)
	return answer, r
}

func (b *Broker) entryOf(t *token.Token, source func() netip.Addr, now session.Now) (*entry, *fault.Error) {
	if !t.Verified && b.tokens[t.Raw] == nil {
		return b.unverifiedEntry(t, source(), now)
	}
	e := b.entries[t.Pod]
	if e == nil {
		e = b.addPod(t.Pod, b.newSession(t.Pod.Account, now), now)
	}
	b.addToken(e, t)
	return e, nil
}

// release answers a request. The caller takes it out of its entry.
func (b *Broker) release(r *request, answer session.Answer) {
	b.held--
	r.answer <- answer
}

func (b *Broker) abandon(r *request) {
	if i := slices.Index(r.entry.held, r); i >= 0 {
		r.entry.held = slices.Delete(r.entry.held, i, i+1)
		b.held--
	}
}
