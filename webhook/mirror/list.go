package mirror

import (
	"context"
	"errors"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

const (
	// At rest a listing begins every restInterval, or every restPerPage for each of its pages if that is longer.
	restInterval = 30 * time.Second
	restPerPage  = 1200 * time.Millisecond
	// confirmAfter separates the two listings that must lack an association before it is removed.
	// Pages can shift while they are read, and EKS may at first show a new association only at times.
	confirmAfter = time.Second
	// maxPages is ten times what EKS allows a cluster, and ends a listing that goes in circles.
	maxPages = 500
)

func (t *term) listForever(ctx context.Context) {
	for ctx.Err() == nil {
		if wait := t.untilListing(time.Now()); wait > 0 {
			pause.For(ctx, wait, t.lister)
		} else if err := t.list(ctx); err != nil && ctx.Err() == nil {
			t.note(apiList, err)
			pause.For(ctx, min(t.config.Interval, restInterval), nil)
		}
	}
}

// untilListing counts from the latest whole listing, whether it was the mirror's own or made for pods.
func (t *term) untilListing(now time.Time) time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	pages := (len(t.entries) + lookup.PageSize - 1) / lookup.PageSize
	// Listings take at most half of the rate.
	interval := max(t.config.Interval, time.Duration(float64(2*pages)/t.config.QPS*float64(time.Second)))
	if t.resting(now) {
		interval = max(interval, restInterval, time.Duration(pages)*restPerPage)
	}
	due := t.listingBegan.Add(interval)
	if !t.confirmAt.IsZero() && t.confirmAt.Before(due) {
		due = t.confirmAt
	}
	return due.Sub(now)
}

func (t *term) list(ctx context.Context) error {
	var progress lookup.Progress
	for range maxPages {
		token := progress.Next
		err := t.call(ctx, apiList, func(ctx context.Context) (err error) {
			if progress.Sent = time.Now(); token == "" {
				progress.Began = progress.Sent
			}
			progress.Page, err = t.config.EKS.List(ctx, names.Scope{}, token)
			return err
		})
		if err != nil {
			return err
		}
		if t.observe(progress); progress.Next == "" {
			return nil
		}
	}
	return errors.New("the listing of associations does not end")
}

// observe adds associations page by page, and looks for missing ones only after the last.
func (t *term) observe(p lookup.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, listed := range p.Entries {
		t.see(listed, p.Sent)
	}
	if p.Next != "" {
		return
	}
	now, whole := time.Now(), p.Scope == names.Scope{}
	if whole {
		t.confirmAt = time.Time{}
	}
	if account := association.Account(p.Scope); account.Name != "" {
		t.check(account, p.Began, now)
	} else {
		for account := range t.entries {
			if p.Scope.Contains(account) {
				t.check(account, p.Began, now)
			}
		}
	}
	if whole && p.Began.After(t.listingBegan) {
		t.listingBegan = p.Began
		t.listed(len(t.entries))
	}
}

func (t *term) see(listed lookup.Entry, at time.Time) {
	switch known := t.entries[listed.Account]; {
	case known != nil && at.Before(known.seenAt):
	case known != nil && known.spec.AssociationID == listed.ID:
		known.seenAt, known.missedAt = at, time.Time{}
	// EKS accepts names that no service account can have.
	case names.Valid(listed.Account):
		t.entries[listed.Account] = &entry{appearedAt: at, seenAt: at, describeAt: at, spec: association.MirroredSpec{
			Namespace: listed.Account.Namespace, ServiceAccount: listed.Account.Name,
			Origin: association.EKS, AssociationID: listed.ID,
		}}
		t.queue.AddAfter(listed.Account, describeGrace)
		pause.Wake(t.describer)
	}
}

// check deals with an account that a read which began at the time has covered.
func (t *term) check(account association.Account, began, now time.Time) {
	e := t.entries[account]
	switch {
	case e == nil || !e.seenAt.Before(began):
		return
	case e.missedAt.IsZero():
		e.missedAt = now
	case began.Sub(e.missedAt) >= confirmAfter:
		delete(t.entries, account)
		t.queue.Add(account)
		return
	}
	if due := e.missedAt.Add(confirmAfter); due.After(t.confirmAt) {
		t.confirmAt = due
		pause.Wake(t.lister)
	}
}
