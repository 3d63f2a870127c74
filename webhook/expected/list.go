package expected

import (
	"context"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

const (
	// unreadableFor spares the clusters that have neither ACK nor Crossplane three requests for every read.
	unreadableFor = 2 * time.Second
	firstPage     = 25
	laterPages    = 500
)

// List implements lookup.Source. The objects cannot be selected by account, so it answers for the whole cluster.
func (w *Watcher) List(ctx context.Context, _ names.Scope, _ string) (lookup.Page, error) {
	var page lookup.Page
	add := func(spec association.MirroredSpec) {
		if counts(spec) {
			page.Entries = append(page.Entries, lookup.Entry{Account: accountOf(spec)})
		}
	}
	for _, g := range w.groups {
		if time.Since(*g.unreadableAt.Load()) < unreadableFor {
			continue
		}
		switch err := w.read(ctx, g, add); {
		case unreadable(err):
			g.unreadableAt.Store(new(time.Now()))
		case err != nil:
			return lookup.Page{}, err
		default:
			pause.Wake(g.installed)
		}
	}
	return page, nil
}

// read goes past the first page only if the cache is behind. That page tells how many objects there
// are, and a cache whose watch is open and that has as many has seen the latest one come. So a
// pod does not wait for thousands of objects of several kilobytes each.
func (w *Watcher) read(ctx context.Context, g *group, add func(association.MirroredSpec)) error {
	query := kube.Query{Resource: g.cache.Resource()}
	each := func(o *object) { add(w.scope.spec(query.Resource, o)) }
	meta, err := kube.ListPage(ctx, w.client, query, firstPage, "", each)
	if err == nil && meta.RemainingItemCount != nil && g.cache.Stale() == 0 {
		var cached int64
		var specs []association.MirroredSpec
		for _, object := range g.cache.All {
			if cached++; counts(object.spec) {
				specs = append(specs, object.spec)
			}
		}
		if cached == firstPage+*meta.RemainingItemCount {
			for _, spec := range specs {
				add(spec)
			}
			return nil
		}
	}
	for err == nil && meta.Continue != "" {
		meta, err = kube.ListPage(ctx, w.client, query, laterPages, meta.Continue, each)
	}
	return err
}
