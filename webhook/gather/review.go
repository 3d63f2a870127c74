package gather

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/facts"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// Gather returns the facts about a pod, and a warning for its creator for each
// look-up that might have changed them and got no answer.
func (g *Gatherer) Gather(ctx context.Context, pod *wiring.Pod) (wiring.Facts, []string) {
	name := association.Account{Namespace: pod.Namespace, Name: pod.ServiceAccount}
	known := g.config.Store.Get(name, pod.HostNetwork)
	known.EKSUnknown = g.eks.queue == nil && (known.Mirrored || !known.EKS)
	if known.AccountIs == kube.Present && known.NamespaceIs == kube.Present && !g.doubts(pod, &known).any() || !names.Valid(name) {
		return known.Facts, nil
	}
	r := review{Gatherer: g, Known: known, pod: pod, name: name, arrived: time.Now()}
	if r.AccountIs != kube.Present && !r.readObject(ctx, g.account, g.config.Store.ReadAccount) {
		g.missingAccounts.Inc()
	}
	if r.NamespaceIs != kube.Present {
		r.readObject(ctx, g.namespace, g.config.Store.ReadNamespace)
	}
	r.findAssociations(ctx)
	return r.Facts, r.warnings
}

// doubts says which sources could change a pod's role if memory is behind them.
type doubts struct {
	eks, objects bool
	// spec is for a pod that takes its role along for life, because no agent can follow the association for it.
	spec bool
}

func (d doubts) any() bool { return d.eks || d.objects || d.spec }

func (g *Gatherer) doubts(pod *wiring.Pod, known *facts.Known) (d doubts) {
	switch g.config.Settings.Decide(pod, known.Facts).Rule {
	case wiring.RuleNone:
		d = doubts{eks: true, objects: true}
	case wiring.RuleIRSA:
		d.eks = true
	case wiring.RuleEKS:
		// The association may just have been deleted to go back to IRSA.
		d.eks = known.Mirrored && known.Sources().IRSA
	}
	d.eks = d.eks && g.eks.queue != nil
	d.spec = pod.Agentless() && !known.Sources().IRSA
	return d
}

// review is the state of one Gather that needs look-ups.
type review struct {
	*Gatherer
	facts.Known
	pod      *wiring.Pod
	name     association.Account
	arrived  time.Time
	warnings []string
}

func (r *review) deadline() time.Time { return r.arrived.Add(r.config.Timeout) }

func (r *review) rule() wiring.Rule { return r.config.Settings.Decide(r.pod, r.Facts).Rule }

// record counts a look-up, and reports whether it found something.
func (r *review) record(k kind, outcome lookup.Outcome) bool {
	k.counts[outcome].Inc()
	if !outcome.Answered() {
		r.warnings = append(r.warnings, fmt.Sprintf(
			"podcreds: could not look up %s %s (%s); if the pod gets the wrong AWS credentials or none, create it again", k.what, r.name, outcome))
	}
	return outcome == lookup.Found
}

func (r *review) readObject(ctx context.Context, k kind, read func(context.Context, association.Account, *facts.Known) error) bool {
	ctx, cancel := context.WithDeadline(ctx, r.deadline())
	defer cancel()
	if r.objects.Wait(ctx) != nil {
		return r.record(k, lookup.Timeout)
	}
	switch err := read(ctx, r.name, &r.Known); {
	case err == nil:
		return r.record(k, lookup.Found)
	case apierrors.IsNotFound(err):
		return r.record(k, lookup.Absent)
	case ctx.Err() != nil:
		return r.record(k, lookup.Timeout)
	}
	return r.record(k, lookup.Failed)
}

func (r *review) findAssociations(ctx context.Context) {
	doubts := r.doubts(r.pod, &r.Known)
	if doubts.spec {
		r.readSpec(ctx)
		if doubts = r.doubts(r.pod, &r.Known); !doubts.eks {
			return
		}
		// An EKS association cannot serve such a pod, but its creator should hear so.
		doubts.objects = false
	}
	owner := sharing{r.pod.Controller.UID, r.name, r.rule()}
	// Repair replaces a pod that a shared answer has failed.
	mayShare := !owner.rule.Wires() && r.config.Eviction.ReplacesHealthy(r.pod, &r.Facts)
	if !doubts.any() || mayShare && r.shared.has(owner) {
		return
	}
	isNew := r.arrived.Sub(r.CreatedAt) < newFor && !r.answered.has(r.name)
	r.ask(ctx, doubts, lookup.Question{Account: r.name, New: isNew, Deadline: r.deadline()})
	if len(r.warnings) > 0 || r.rule() != owner.rule {
		return
	}
	if isNew {
		r.answered.add(r.name, r.arrived)
	}
	if mayShare {
		r.shared.add(owner, r.arrived)
	}
}

// ask puts the question to the sources at once, and stops waiting when one has an association.
func (r *review) ask(ctx context.Context, doubts doubts, question lookup.Question) {
	earlier, everyone := len(r.warnings), r.patternsQuestion()
	// EKS comes last, since it takes longest.
	sources := []struct {
		kind
		wanted   bool
		question lookup.Question
		// take puts the outcome into the facts, and returns it as it applies to this pod.
		take   func(lookup.Outcome) lookup.Outcome
		ticket *lookup.Ticket
	}{
		{kind: r.declared, wanted: doubts.objects, question: question, take: sets(&r.Declared)},
		{kind: r.patterns, wanted: doubts.objects, question: everyone, take: r.cover},
		{kind: r.expected, wanted: doubts.objects && r.expected.queue != nil, question: question, take: sets(&r.Expected)},
		{kind: r.eks, wanted: doubts.eks, question: question, take: func(outcome lookup.Outcome) lookup.Outcome {
			r.EKSUnknown = !outcome.Answered()
			return sets(&r.EKS)(outcome)
		}},
	}
	for i := range sources {
		if s := &sources[i]; s.wanted {
			s.ticket = s.queue.Ask(s.question)
			defer s.ticket.Withdraw()
		}
	}
	for _, s := range sources {
		if s.wanted && r.record(s.kind, s.take(s.ticket.Wait(ctx))) {
			r.warnings = r.warnings[:earlier]
			return
		}
	}
}

// sets leaves a fact as memory has it unless there is an answer.
func sets(fact *bool) func(lookup.Outcome) lookup.Outcome {
	return func(outcome lookup.Outcome) lookup.Outcome {
		if outcome.Answered() {
			*fact = outcome == lookup.Found
		}
		return outcome
	}
}
