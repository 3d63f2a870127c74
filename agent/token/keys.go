package token

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"k8s.io/apimachinery/pkg/util/wait"

	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/internal/pause"
)

const (
	// refreshEvery bounds how long a withdrawn key is trusted.
	refreshEvery = time.Hour
	// refreshGap is the least time between two reads, however many unknown key ids arrive.
	refreshGap = 5 * time.Second
	// refreshWait is how long requests wait for a read before they go to AWS.
	refreshWait = 250 * time.Millisecond
	readTimeout = 10 * time.Second
	keysFile    = "keys"
)

// Reader reads a path of the API server.
type Reader interface {
	Read(ctx context.Context, path string) ([]byte, error)
}

type keySet struct {
	Issuer string             `json:"issuer"`
	Keys   jose.JSONWebKeySet `json:"keys"`
}

// Keys follows the cluster's issuer and signing keys.
type Keys struct {
	reader Reader
	state  *state.Dir
	log    *slog.Logger
	wanted chan struct{}

	mu  sync.Mutex
	set *keySet
	// read is closed when the running or next read ends or has taken refreshWait. It is nil from then until another may start. Guarded by mu.
	read chan struct{}
}

// NewKeys starts from the saved keys, if any. With a nil reader it never gets others.
func NewKeys(reader Reader, dir *state.Dir, log *slog.Logger) *Keys {
	k := &Keys{reader: reader, state: dir, log: log, wanted: make(chan struct{}, 1), set: &keySet{}}
	if saved, ok := state.Load[keySet](dir, keysFile); ok {
		k.set = &saved
	}
	if reader != nil {
		k.read = make(chan struct{})
	}
	return k
}

func (k *Keys) current() *keySet {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.set
}

// refreshed asks for a read, waits briefly if one can start, and returns the keys as they then are.
func (k *Keys) refreshed(ctx context.Context) *keySet {
	k.mu.Lock()
	read := k.read
	k.mu.Unlock()
	pause.Wake(k.wanted)
	if read != nil {
		select {
		case <-read:
		case <-ctx.Done():
		}
	}
	return k.current()
}

// Run reads the keys at once, then hourly and on demand, until ctx ends.
func (k *Keys) Run(ctx context.Context) {
	failing := false
	for k.reader != nil {
		err := k.update(ctx)
		if err != nil && !failing && ctx.Err() == nil {
			k.log.Warn("cannot read the cluster's signing keys; AWS checks the tokens that saved keys cannot", "error", err)
		}
		failing = err != nil
		next := refreshEvery
		if failing {
			next = refreshGap
		}
		if !pause.For(ctx, refreshGap, nil) {
			return
		}
		k.mu.Lock()
		k.read = make(chan struct{})
		k.mu.Unlock()
		if !pause.For(ctx, wait.Jitter(next, 1)/2, k.wanted) {
			return
		}
	}
}

func (k *Keys) update(ctx context.Context) error {
	release := sync.OnceFunc(func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		close(k.read)
		k.read = nil
	})
	defer release()
	defer time.AfterFunc(refreshWait, release).Stop()
	set, err := k.fetch(ctx)
	if err != nil {
		return err
	}
	state.Save(k.state, keysFile, set)
	k.mu.Lock()
	k.set = set
	k.mu.Unlock()
	// This read answers whoever asked while it ran.
	select {
	case <-k.wanted:
	default:
	}
	return nil
}

func (k *Keys) fetch(ctx context.Context) (*keySet, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	issuer, err := ReadIssuer(ctx, k.reader)
	if err != nil {
		return nil, err
	}
	keys, err := read[jose.JSONWebKeySet](ctx, k.reader, "/openid/v1/jwks")
	if err != nil {
		return nil, err
	}
	if issuer == "" || len(keys.Keys) == 0 {
		return nil, errors.New("the API server publishes no issuer or no key")
	}
	return &keySet{Issuer: issuer, Keys: keys}, nil
}

// ReadIssuer returns the issuer of the cluster's tokens.
func ReadIssuer(ctx context.Context, reader Reader) (string, error) {
	discovery, err := read[struct {
		Issuer string `json:"issuer"`
	}](ctx, reader, "/.well-known/openid-configuration")
	return discovery.Issuer, err
}

func read[T any](ctx context.Context, reader Reader, path string) (T, error) {
	var document T
	data, err := reader.Read(ctx, path)
	if err == nil {
		err = json.Unmarshal(data, &document)
	}
	if err != nil {
		return document, fmt.Errorf("read %s: %w", path, err)
	}
	return document, nil
}
