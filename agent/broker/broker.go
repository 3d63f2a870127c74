// Package broker keeps each pod's credentials: it gets them, renews them, waits
// for associations that are on their way and follows the ones that change.
//
// A pod has one entry, with one try at a time that counts. Requests never call AWS:
// they wait on the entry, so a try serves every waiter and outlives them all.
// plan.go decides when the next try is due, and nothing else starts one.
package broker

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/metrics"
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
	Get(account association.Account) association.Set
	Fill(ctx context.Context, account association.Account) error
	Track(account association.Account)
	Untrack(account association.Account)
}

// Policy holds the settings that shape a broker's decisions.
type Policy struct {
	// OnEKS has EKS Auth asked first.
	OnEKS bool
	// Hold is the longest that one request waits.
	Hold time.Duration
	// Window is how long a pod waits for its association before "not yet" becomes "no".
	Window time.Duration
	// Retention is the longest time between renewals. Zero turns caching off.
	Retention time.Duration
	// MaxPods bounds the cache. Zero turns caching off.
	MaxPods int
	// RenewalsPerSecond paces scheduled renewals.
	RenewalsPerSecond int
}

func (p *Policy) caches() bool { return p.Retention > 0 && p.MaxPods > 0 }

// Config describes a Broker.
type Config struct {
	Policy
	Exchanger    Exchanger
	Associations Associations
	Journal      *journal.Journal
	Metrics      *metrics.Metrics
	State        *state.Dir
	// Steady is the clock of every deadline. It must not step, and must go on across a restart.
	Steady func() time.Time
	// Wall is only compared with times that others wrote: a token's expiry, an association's change.
	Wall func() time.Time
}

// Broker is safe for concurrent use.
type Broker struct {
	config Config
	// lifetime ends every try when Run returns.
	lifetime context.Context // Tries outlive the requests that cause them.
	stop     context.CancelFunc
	tries    sync.WaitGroup
	// unsaved wakes Run when dirty has something new.
	unsaved chan struct{}

	// mu guards the fields below, and every entry, account and source.
	mu      sync.Mutex
	entries map[token.Pod]*entry
	// tokens holds each entry's verified tokens, by their text.
	tokens map[string]*token.Token
	// unjudged holds an entry for each token that only AWS can judge, by its text.
	unjudged map[string]*entry
	accounts map[association.Account]*account
	sources  map[netip.Addr]*source
	lanes    [laneCount]*rate.Limiter
	dirty    map[token.Pod]bool
	held     int
}

// New returns a broker with the saved credentials in place. It needs Run.
func New(config Config) *Broker {
	b := &Broker{
		config:   config,
		unsaved:  make(chan struct{}, 1),
		entries:  map[token.Pod]*entry{},
		tokens:   map[string]*token.Token{},
		unjudged: map[string]*entry{},
		accounts: map[association.Account]*account{},
		sources:  map[netip.Addr]*source{},
		lanes:    newLanes(config.RenewalsPerSecond),
		dirty:    map[token.Pod]bool{},
	}
	b.lifetime, b.stop = context.WithCancel(context.Background())
	b.restore()
	return b
}

// Run saves state until ctx ends. It then ends all tries and waits for them.
func (b *Broker) Run(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-b.unsaved:
			b.save()
		case <-ctx.Done():
		}
	}
	b.mu.Lock()
	b.stop()
	for e := range b.all {
		e.timer.Stop()
	}
	b.mu.Unlock()
	b.tries.Wait()
	b.save()
}

// all yields every entry. The caller holds mu, and may remove entries as it goes.
func (b *Broker) all(yield func(*entry) bool) {
	for _, a := range b.accounts {
		for e := range a.entries {
			if !yield(e) {
				return
			}
		}
	}
}

// Known returns the verified token with this text, if a pod has used it before.
func (b *Broker) Known(raw string) *token.Token {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tokens[raw]
}

// Drop forgets a pod, and gives its waiting requests the reason.
func (b *Broker) Drop(pod token.Pod, reason *fault.Error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.entries[pod]; e != nil {
		// A program that gives up within one hold ends before its refusal would be recorded.
		b.record(e, b.config.Steady(), true)
		b.remove(e, reason)
	}
	b.config.Journal.Forget(pod)
}

// Cached returns the number of pods that have valid credentials.
func (b *Broker) Cached() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	now, count := b.config.Steady(), 0
	for _, e := range b.entries {
		if e.grant.valid(now) {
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
