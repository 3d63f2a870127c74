package mirror

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
)

// compareEvery is for Expected associations that lapse, which their readers have stopped counting already.
const compareEvery = time.Minute

// compareForever queues whatever differs from the stored objects: Expected
// associations as they come and lapse, and objects that someone else changed.
func (t *term) compareForever(ctx context.Context) {
	stored, expected := t.objects.Changes().Subscribe(ctx, t.comparer), t.config.Expected.Changes().Subscribe(ctx, t.comparer)
	for {
		stored.Take()
		for account := range expected.Take() {
			t.objectChanged(account)
		}
		t.compare()
		// One pass serves a whole burst of changes.
		pause.For(ctx, 250*time.Millisecond, nil)
		if !pause.For(ctx, compareEvery, t.comparer) {
			return
		}
	}
}

func (t *term) compare() {
	accounts := t.config.Expected.Accounts()
	for _, spec := range t.objects.All {
		accounts = append(accounts, accountOf(spec))
	}
	t.mu.Lock()
	for account, e := range t.entries {
		if time.Since(e.appearedAt) > describeGrace {
			accounts = append(accounts, account)
		}
	}
	t.mu.Unlock()
	for _, account := range accounts {
		// One that failed is already queued, with its backoff.
		if _, differs := t.want(account); differs && t.queue.NumRequeues(account) == 0 {
			t.queue.Add(account)
		}
	}
}

// want returns what should be stored for an account, zero for nothing, and
// whether something else is.
func (t *term) want(account association.Account) (spec association.MirroredSpec, differs bool) {
	stored, _ := t.objects.Get(association.MirroredKey(account))
	t.mu.Lock()
	e := t.entries[account]
	if e != nil {
		spec = e.spec
	}
	t.mu.Unlock()
	if e != nil {
		return spec, spec != stored
	}
	if expected, ok := t.config.Expected.Get(account); ok {
		return expected, expected != stored
	}
	if stored.Origin == association.Expected && time.Now().Before(stored.ExpiresAt) && !t.config.Expected.Settled() {
		return stored, false
	}
	// An earlier leader's last write may have arrived after this term began.
	if stored.Origin == association.EKS && t.Report().ListedAt.IsZero() {
		return stored, false
	}
	return spec, spec != stored
}

func (t *term) writeForever(ctx context.Context) {
	complain := rate.Sometimes{Interval: time.Minute}
	for {
		account, closed := t.queue.Get()
		if closed || ctx.Err() != nil {
			return
		}
		if err := t.write(ctx, account); err != nil && ctx.Err() == nil {
			complain.Do(func() {
				t.config.Log.Warn("cannot write a MirroredAssociation; retrying", "account", account.String(), "error", err)
			})
			t.queue.AddRateLimited(account)
		} else {
			t.queue.Forget(account)
		}
		t.queue.Done(account)
	}
}

func (t *term) write(ctx context.Context, account association.Account) error {
	spec, differs := t.want(account)
	if !differs {
		return nil
	}
	if err := t.awaitWriteTurn(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if spec.Origin == "" {
		return t.objects.Delete(ctx, account)
	}
	return t.objects.Put(ctx, spec)
}
