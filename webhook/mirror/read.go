package mirror

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/eksapi"
	"podcreds.io/podcreds/webhook/names"
)

const (
	// describeEvery is the least number of intervals between two descriptions of one association.
	describeEvery = 3
	// describeGrace lets a new association be described first, so that it is written once.
	describeGrace = time.Second
	// maxConfirmations keeps a mass deletion from holding up the next listing.
	maxConfirmations = 50
	// maxPages is ten times what EKS allows a cluster, and ends a listing that goes in circles.
	maxPages = 500
)

// term is the state of one term of leadership.
type term struct {
	*Mirror
	objects Objects
	queue   workqueue.TypedRateLimitingInterface[association.Account]
	pace    *rate.Limiter
	// arrived wakes the describer.
	arrived chan struct{}

	entriesMu sync.Mutex
	// entries holds what EKS is believed to have. Guarded by entriesMu.
	entries map[association.Account]*entry
}

type entry struct {
	spec association.MirroredSpec
	// seenAt is zero for an entry that an earlier leader left.
	seenAt time.Time
	// describedAt is the last try, even if it failed.
	describedAt time.Time
}

// newTerm believes the stored objects, so a new leader removes and rewrites nothing.
func newTerm(m *Mirror, objects Objects) *term {
	t := &term{
		Mirror: m, objects: objects,
		queue:   newQueue(),
		pace:    newPace(),
		arrived: make(chan struct{}, 1),
		entries: map[association.Account]*entry{},
	}
	for _, spec := range objects.All {
		if spec.Origin == association.EKS {
			t.entries[accountOf(spec)] = &entry{spec: spec}
		}
	}
	return t
}

func accountOf(spec association.MirroredSpec) association.Account {
	return association.MirroredObject{Spec: spec}.Account()
}

func (t *term) listForever(ctx context.Context) {
	for ctx.Err() == nil {
		next := time.Now().Add(t.config.Interval)
		t.note(ctx, apiList, t.list(ctx))
		pause.For(ctx, time.Until(next), nil)
	}
}

// list adds associations page by page, and removes only after the last one.
func (t *term) list(ctx context.Context) error {
	listed := map[association.Account]bool{}
	pages := 0
	for token := ""; pages == 0 || token != ""; pages++ {
		if pages == maxPages {
			return errors.New("the listing of associations does not end")
		}
		var page []eksapi.Summary
		var next string
		if err := t.call(ctx, apiList, func(ctx context.Context) (err error) {
			page, next, err = t.config.EKS.Page(ctx, token)
			return err
		}); err != nil {
			return err
		}
		for _, summary := range page {
			listed[summary.Account] = true
			t.see(summary)
		}
		token = next
	}
	t.setHealth(func(h *health) { h.listedAt, h.associations = time.Now(), len(listed) })
	return t.prune(ctx, listed, pages > 1)
}

func (t *term) see(summary eksapi.Summary) {
	t.entriesMu.Lock()
	defer t.entriesMu.Unlock()
	// EKS accepts names that no service account can have.
	if known := t.entries[summary.Account]; known != nil && known.spec.AssociationID == summary.ID || !names.Valid(summary.Account) {
		return
	}
	t.entries[summary.Account] = &entry{seenAt: time.Now(), spec: association.MirroredSpec{
		Namespace: summary.Account.Namespace, ServiceAccount: summary.Account.Name,
		Origin: association.EKS, AssociationID: summary.ID,
	}}
	t.queue.AddAfter(summary.Account, describeGrace)
	pause.Wake(t.arrived)
}

// prune removes what a whole listing lacks. Pages can shift while they are
// read and hide an association, so after several of them it asks about each.
func (t *term) prune(ctx context.Context, listed map[association.Account]bool, confirm bool) error {
	var missing []association.Account
	t.entriesMu.Lock()
	for account := range t.entries {
		if !listed[account] {
			missing = append(missing, account)
		}
	}
	t.entriesMu.Unlock()
	if confirm {
		missing = missing[:min(len(missing), maxConfirmations)]
	}
	for _, account := range missing {
		exists := false
		if confirm {
			if err := t.call(ctx, apiList, func(ctx context.Context) (err error) {
				exists, err = t.config.EKS.Exists(ctx, account)
				return err
			}); err != nil {
				return err
			}
		}
		if !exists {
			t.entriesMu.Lock()
			delete(t.entries, account)
			t.entriesMu.Unlock()
			t.queue.Add(account)
		}
	}
	return nil
}

// describeForever takes turns with the listing, so each has half of the budget
// when both want more.
func (t *term) describeForever(ctx context.Context) {
	for ctx.Err() == nil {
		e, id, wait := t.nextToDescribe()
		if e == nil {
			pause.For(ctx, wait, t.arrived)
			continue
		}
		var details eksapi.Details
		err := t.call(ctx, apiDescribe, func(ctx context.Context) (err error) {
			details, err = t.config.EKS.Describe(ctx, id)
			return err
		})
		switch {
		case err == nil:
			t.note(ctx, apiDescribe, nil)
			t.record(e, details)
		case eksapi.Classify(err) != eksapi.NotFound:
			t.note(ctx, apiDescribe, err)
			pause.For(ctx, t.config.Interval, nil)
		}
	}
}

// nextToDescribe prefers the newest association that has no role yet, and then
// the one described longest ago. With none due, it says how long to wait.
func (t *term) nextToDescribe() (next *entry, id string, wait time.Duration) {
	t.entriesMu.Lock()
	defer t.entriesMu.Unlock()
	var fresh, oldest *entry
	for _, e := range t.entries {
		if e.spec.RoleARN == "" && e.describedAt.IsZero() && (fresh == nil || e.seenAt.After(fresh.seenAt)) {
			fresh = e
		}
		if oldest == nil || e.describedAt.Before(oldest.describedAt) {
			oldest = e
		}
	}
	if next = fresh; next == nil {
		if oldest == nil {
			return nil, "", t.config.Interval
		}
		if wait := time.Until(oldest.describedAt.Add(describeEvery * t.config.Interval)); wait > 0 {
			return nil, "", wait
		}
		next = oldest
	}
	next.describedAt = time.Now()
	return next, next.spec.AssociationID, 0
}

func (t *term) record(e *entry, details eksapi.Details) {
	t.entriesMu.Lock()
	defer t.entriesMu.Unlock()
	spec := &e.spec
	spec.RoleARN, spec.TargetRoleARN = details.RoleARN, details.TargetRoleARN
	spec.CreatedAt, spec.ModifiedAt = details.CreatedAt, details.ModifiedAt
	t.queue.Add(accountOf(*spec))
}
