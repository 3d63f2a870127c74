// Package broker holds the node's sessions, parks requests, and carries out what
// the sessions ask for: calls to AWS in the scheduler's order, timers, records and
// saved state. When to call and what to answer are decided in package session.
//
// Requests never call AWS, so one call serves all of a pod's requests and outlives them.
package broker

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/metrics"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
)

// Exchanger trades tokens for credentials.
type Exchanger interface {
	EKS(ctx context.Context, t *token.Token) (*exchange.Credentials, *fault.Error)
	Declared(ctx context.Context, t *token.Token, spec association.Spec) (*exchange.Credentials, *fault.Error)
}

// Associations is the watcher. It must report changes to Broker.Changed.
type Associations interface {
	Get(pod token.Pod) association.Set
	Fill(ctx context.Context, account association.Account) error
	Track(account association.Account)
	Untrack(account association.Account)
	// MirrorCurrent reports whether the mirror is known to follow EKS.
	MirrorCurrent(ctx context.Context) bool
}

// Config describes a Broker.
type Config struct {
	Policy session.Policy
	Limits scheduler.Limits
	// MaxPods bounds the sessions of verified tokens. It must be above zero.
	MaxPods      int
	Exchanger    Exchanger
	Associations Associations
	Journal      *journal.Journal
	Metrics      *metrics.Metrics
	State        *state.Dir
	// Steady and Wall are the clocks of session.Now.
	Steady, Wall func() time.Time
}

// maxUnwritten is the most records that wait for the log. Past it the broker waits too, and loses none.
const maxUnwritten = 1024

// Broker is safe for concurrent use.
type Broker struct {
	config Config
	// lifetime ends every call when Run returns. It is cancelled with mu held.
	lifetime context.Context // Calls outlive the requests that cause them.
	stop     context.CancelFunc
	calls    sync.WaitGroup
	// records holds writes to the journal, in order, so that no request waits for one.
	records chan func()
	// unsaved is signalled when dirty has something new.
	unsaved chan struct{}

	// mu guards the fields below, and every entry, request and source.
	mu      sync.Mutex
	entries map[token.Pod]*entry
	// tokens holds each entry's verified tokens, by their text.
	tokens map[string]*token.Token
	// unverified holds an entry for each token that only AWS can check, by its text.
	unverified map[string]*entry
	sources    map[netip.Addr]*source
	// accounts holds the entries of both kinds.
	accounts  map[association.Account]map[*entry]bool
	scheduler *scheduler.Scheduler[*entry, owner]
	// nextTurn fires when the scheduler will let a call go.
	nextTurn *time.Timer
	dirty    map[token.Pod]bool
	held     int
}

// New returns a broker with the saved credentials in place. It needs Run.
func New(config Config) *Broker {
	b := &Broker{
		config:     config,
		records:    make(chan func(), maxUnwritten),
		unsaved:    make(chan struct{}, 1),
		entries:    map[token.Pod]*entry{},
		tokens:     map[string]*token.Token{},
		unverified: map[string]*entry{},
		sources:    map[netip.Addr]*source{},
		accounts:   map[association.Account]map[*entry]bool{},
		scheduler:  scheduler.New[*entry, owner](config.Limits),
		dirty:      map[token.Pod]bool{},
	}
	b.lifetime, b.stop = context.WithCancel(context.Background())
	b.nextTurn = time.AfterFunc(scheduler.Never, func() { b.update(func(session.Now) {}) })
	b.update(b.restore)
	return b
}

// Run writes records and saves state until ctx ends. It then ends all calls and waits for them.
func (b *Broker) Run(ctx context.Context) {
	var writer sync.WaitGroup
	writer.Go(func() {
		for write := range b.records {
			write()
		}
	})
	b.keepSaving(ctx)
	b.mu.Lock()
	b.stop()
	b.nextTurn.Stop()
	for e := range b.all {
		e.timer.Stop()
	}
	close(b.records)
	b.mu.Unlock()
	b.calls.Wait()
	writer.Wait()
	b.save()
}

// update applies events under the lock, and then sends the calls that may go. After Run it does nothing.
func (b *Broker) update(apply func(session.Now)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lifetime.Err() == nil {
		now := session.Now{Time: b.config.Steady(), Wall: b.config.Wall()}
		apply(now)
		b.sendCalls(now)
	}
}

// all yields every entry. The caller holds mu, and may remove entries as it goes.
func (b *Broker) all(yield func(*entry) bool) {
	for _, entries := range b.accounts {
		for e := range entries {
			if !yield(e) {
				return
			}
		}
	}
}

// Changed takes in a change to a service account's associations.
func (b *Broker) Changed(account association.Account) {
	b.update(func(now session.Now) { b.readAssociations(account, now) })
}

func (b *Broker) readAssociations(account association.Account, now session.Now) {
	for e := range b.accounts[account] {
		e.session.AssociationsRead(b.config.Associations.Get(e.token().Pod), now)
		b.advance(e, now)
	}
}

// Drop forgets a pod, and gives its held requests the reason. With no reason, the
// pod's token still works for a while, and it is forgotten only if no request is held.
func (b *Broker) Drop(pod token.Pod, reason *fault.Error) {
	b.update(func(now session.Now) {
		if e := b.entries[pod]; e != nil && (reason != nil || len(e.held) == 0) {
			b.record(e, e.session.PodEnded(now.Time))
			b.remove(e, reason)
			b.records <- func() { b.config.Journal.Forget(pod) }
		}
	})
}

// Known returns the verified token with this text, if a pod has used it before.
func (b *Broker) Known(raw string) *token.Token {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tokens[raw]
}

// Cached returns the number of pods that have valid credentials.
func (b *Broker) Cached() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, count := b.config.Steady(), 0
	for _, e := range b.entries {
		if e.session.HasCredentials(now) {
			count++
		}
	}
	return count
}

// Held returns the number of requests that are waiting.
func (b *Broker) Held() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held
}
