package gather

import (
	"context"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// readInFull is the most ClusterAssociations that every look-up reads. Of more it
// reads the number, and trusts the watch if that agrees.
const readInFull = 25

// PatternSource reads ClusterAssociation objects past every cache. They cannot
// be asked for by account, so it lists no entries, and offers Latest instead.
type PatternSource struct {
	lookup.APIServer
	Client *kube.Client
	// Cached returns what the watch has, or nil.
	Cached func() *association.Patterns

	latest atomic.Pointer[association.Patterns]
}

// Latest returns the patterns as of the last List that succeeded.
func (s *PatternSource) Latest() *association.Patterns { return s.latest.Load() }

// List implements lookup.Source.
func (s *PatternSource) List(ctx context.Context, _ names.Scope, _ string) (lookup.Page, error) {
	patterns, err := s.read(ctx)
	if apierrors.IsNotFound(err) {
		// The CRD is not installed.
		patterns, err = nil, nil
	}
	if err == nil {
		s.latest.Store(patterns)
	}
	return lookup.Page{}, err
}

func (s *PatternSource) read(ctx context.Context) (*association.Patterns, error) {
	query := kube.Query{Resource: association.ClusterResource()}
	if cached := s.Cached(); cached.Len() > readInFull {
		first, err := kube.ListPage(ctx, s.Client, kube.Query{Resource: query.Resource, MetadataOnly: true}, 1, "", func(*named) {})
		if rest := first.RemainingItemCount; err != nil || rest != nil && int(*rest)+1 == cached.Len() {
			return cached, err
		}
	}
	var list []association.Pattern
	err := kube.List(ctx, s.Client, query, func(o *association.ClusterObject) { list = append(list, o.Pattern()) })
	return association.NewPatterns(list), err
}

// patternsQuestion is the same for all pods, so that a single read answers them.
func (r *review) patternsQuestion() lookup.Question {
	return lookup.Question{Account: association.Account{Namespace: "any", Name: "any"}, Deadline: r.deadline()}
}

// cover takes the pod's Declared association from the patterns that were just read.
func (r *review) cover(outcome lookup.Outcome) lookup.Outcome {
	if !outcome.Answered() {
		return outcome
	}
	found := r.config.Patterns.Latest().Find(r.name, r.pod.HostNetwork)
	if r.Declared, r.Declaration = found.Exists(), found.Spec; r.Declared {
		return lookup.Found
	}
	return lookup.Absent
}

// readSpec replaces what memory says about the pod's Declared association.
func (r *review) readSpec(ctx context.Context) {
	ticket, before := r.patterns.queue.Ask(r.patternsQuestion()), len(r.warnings)
	defer ticket.Withdraw()
	// A pattern counts only once it is certain that no Association comes before it.
	if !r.readObject(ctx, r.declared, r.config.Store.ReadDeclared) && len(r.warnings) == before {
		r.record(r.patterns, r.cover(ticket.Wait(ctx)))
	}
}
