package gather

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/eviction"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/webhook/facts"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// source has an association for every account, or for none.
type source struct {
	lookup.APIServer
	has, away atomic.Bool
	calls     atomic.Int32
}

func (s *source) List(_ context.Context, scope names.Scope, _ string) (page lookup.Page, err error) {
	s.calls.Add(1)
	time.Sleep(10 * time.Millisecond)
	if s.away.Load() {
		return page, errors.New("away")
	}
	if s.has.Load() {
		page.Entries = []lookup.Entry{{Account: association.Account(scope)}}
	}
	return page, nil
}

// world is a cache that knows one old account and never changes, and the sources behind it.
type world struct {
	*Gatherer
	cached                  facts.Known
	eks, declared, expected source
	patterns                patternSource
}

type patternSource struct {
	source
	latest *association.Patterns
}

func (s *patternSource) Latest() *association.Patterns { return s.latest }

func (w *world) Get(association.Account, bool) facts.Known                            { return w.cached }
func (*world) ReadAccount(context.Context, association.Account, *facts.Known) error   { return nil }
func (*world) ReadNamespace(context.Context, association.Account, *facts.Known) error { return nil }
func (*world) ReadDeclared(context.Context, association.Account, *facts.Known) error  { return nil }
func (*world) MirroredAccounts(func(association.Account) bool)                        {}
func (*world) DeclaredAccounts(func(association.Account) bool)                        {}

func newWorld(t *testing.T) *world {
	w := &world{cached: facts.Known{AccountIs: kube.Present, NamespaceIs: kube.Present}}
	w.Gatherer = New(Config{
		Store: w, Settings: new(wiring.Defaults()), Eviction: &eviction.Policy{Enabled: true},
		EKS: &w.eks, Declared: &w.declared, Expected: &w.expected, Patterns: &w.patterns, EKSRate: 10, Timeout: 3 * time.Second,
		Metrics: prometheus.NewRegistry(), Log: slog.New(slog.DiscardHandler),
	})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait() })
	return w
}

func (w *world) admit(t *testing.T, pod wiring.Pod) (wiring.Rule, wiring.Facts, []string) {
	pod.Namespace, pod.ServiceAccount = "shop", "web"
	found, warnings := w.Gather(t.Context(), &pod)
	return w.config.Settings.Decide(&pod, found).Rule, found, warnings
}

func TestNoPodFallsOnTheCachesWord(t *testing.T) {
	irsa := func(w *world) { w.cached.Account.Role = "arn:aws:iam::111122223333:role/web" }
	covered := func(w *world) {
		var o association.ClusterObject
		o.Spec.Namespaces, o.Spec.ServiceAccounts = []string{"sh*"}, []string{"*"}
		w.patterns.latest = association.NewPatterns([]association.Pattern{o.Pattern()})
	}
	mirrored := func(w *world) { w.cached.EKS, w.cached.Mirrored = true, true }
	for name, c := range map[string]struct {
		setUp     func(*world)
		rule      wiring.Rule
		eksCalls  bool
		unsure    bool
		warnsOver string
	}{
		"nothing":                  {setUp: func(*world) {}, rule: wiring.RuleNone, eksCalls: true},
		"EKS":                      {setUp: func(w *world) { w.eks.has.Store(true) }, rule: wiring.RuleEKS, eksCalls: true},
		"an Association":           {setUp: func(w *world) { w.declared.has.Store(true) }, rule: wiring.RuleDeclared, eksCalls: true},
		"a ClusterAssociation":     {setUp: covered, rule: wiring.RuleDeclared, eksCalls: true},
		"patterns are away":        {setUp: func(w *world) { w.patterns.away.Store(true) }, rule: wiring.RuleNone, eksCalls: true, warnsOver: "the ClusterAssociation"},
		"an ACK object":            {setUp: func(w *world) { w.expected.has.Store(true) }, rule: wiring.RuleExpected, eksCalls: true},
		"mirrored":                 {setUp: mirrored, rule: wiring.RuleEKS},
		"EKS over IRSA":            {setUp: func(w *world) { irsa(w); w.eks.has.Store(true) }, rule: wiring.RuleEKS, eksCalls: true},
		"back to IRSA":             {setUp: func(w *world) { irsa(w); mirrored(w) }, rule: wiring.RuleIRSA, eksCalls: true},
		"EKS is away":              {setUp: func(w *world) { w.eks.away.Store(true) }, rule: wiring.RuleNone, eksCalls: true, unsure: true, warnsOver: "the EKS association"},
		"the API server is away":   {setUp: func(w *world) { w.declared.away.Store(true) }, rule: wiring.RuleNone, eksCalls: true, warnsOver: "the Association"},
		"and EKS has one":          {setUp: func(w *world) { w.declared.away.Store(true); w.eks.has.Store(true) }, rule: wiring.RuleEKS, eksCalls: true},
		"unconfirmed, beside IRSA": {setUp: func(w *world) { irsa(w); mirrored(w); w.eks.away.Store(true) }, rule: wiring.RuleEKS, eksCalls: true, unsure: true, warnsOver: "the EKS association"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				c.setUp(w)
				began := time.Now()
				rule, found, warnings := w.admit(t, wiring.Pod{})
				if rule != c.rule || found.EKSUnknown != c.unsure || w.eks.calls.Load() > 0 != c.eksCalls || time.Since(began) > 3*time.Second {
					t.Errorf("rule %s after %s and %d calls to EKS, from %+v", rule, time.Since(began), w.eks.calls.Load(), found)
				}
				if text := strings.Join(warnings, "\n"); !strings.Contains(text, c.warnsOver) || (text == "") != (c.warnsOver == "") {
					t.Errorf("the warnings are %q", text)
				}
			})
		})
	}
}

func TestOnlyReplaceablePodsShareAnAnswer(t *testing.T) {
	owned := func(kind string) wiring.Controller {
		return wiring.Controller{APIVersion: "apps/v1", Kind: kind, UID: "1"}
	}
	for name, c := range map[string]struct {
		pod    wiring.Pod
		shares bool
	}{
		"ReplicaSet":  {wiring.Pod{Controller: owned("ReplicaSet")}, true},
		"DaemonSet":   {wiring.Pod{Controller: owned("DaemonSet")}, true},
		"StatefulSet": {wiring.Pod{Controller: owned("StatefulSet")}, false},
		"bare":        {wiring.Pod{}, false},
		"opted out":   {wiring.Pod{Controller: owned("ReplicaSet"), Labels: map[string]string{wiring.RepairLabel: "false"}}, false},
		"protected":   {wiring.Pod{Controller: owned("ReplicaSet"), Annotations: map[string]string{"karpenter.sh/do-not-disrupt": "true"}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t)
				w.admit(t, c.pod)
				w.eks.has.Store(true)
				if rule, _, _ := w.admit(t, c.pod); (rule == wiring.RuleNone) != c.shares {
					t.Errorf("the second pod has rule %s", rule)
				}
				time.Sleep(sharedFor)
				if rule, _, _ := w.admit(t, c.pod); rule != wiring.RuleEKS {
					t.Errorf("a later pod has rule %s", rule)
				}
			})
		})
	}
}
