// Package soak injects faults while 110 pods ask one agent for credentials.
package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"podcreds.io/podcreds/test/wait"
)

var (
	soakTime = flag.Duration("soak.time", 0, "how long to go on with random combinations, after the first three")
	soakSeed = flag.Uint64("soak.seed", 1, "seed of the combinations; 0 picks one")
)

func TestSoak(t *testing.T) {
	seed := *soakSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("seed %d", seed)
	r := rand.New(rand.NewPCG(seed, 0))
	w := newWorld(t, seed)

	// The first round proves that saved state is what carries pods through an outage.
	w.round(2*time.Second, named("EKS Auth down", "API server down", "agent killed"))
	for _, f := range faults() {
		w.round(1500*time.Millisecond, []fault{f})
	}
	w.outlastCredentials()
	for n, began := 0, time.Now(); n < 3 || time.Since(began) < *soakTime; n++ {
		longest := 3 * time.Second
		if n >= 3 && r.IntN(4) == 0 {
			longest = 2 * lifetime
		}
		w.round(time.Second+time.Duration(r.Int64N(int64(longest))), combination(r))
	}

	w.checkSettled()
	w.provokeErrors()
	w.stopLoad()
	w.referee.summarize()
	w.searchForSecrets()
	w.checkDeleted()
}

func named(names ...string) []fault {
	return slices.DeleteFunc(faults(), func(f fault) bool { return !slices.Contains(names, f.name) })
}

// combination picks two to five faults, and keeps them in their order.
func combination(r *rand.Rand) []fault {
	all := faults()
	var names []string
	for _, i := range r.Perm(len(all))[:2+r.IntN(4)] {
		names = append(names, all[i].name)
	}
	return named(names...)
}

// round injects faults, changes associations in their midst, and waits for everything to recover.
func (w *world) round(length time.Duration, faults []fault) {
	w.during(faults, func(ctx context.Context) { w.must.Succeed(wait.Sleep(ctx, length)) })
}

// outlastCredentials keeps AWS away until every pod has run out, so that the expiry check has something to catch.
func (w *world) outlastCredentials() {
	w.during(named("EKS Auth down", "STS down"), func(context.Context) {
		began := time.Now()
		wait.For(w.t, "all credentials to run out", func() error {
			return w.everyPod(func(p podState) bool { return p.refusedAt.After(began) })
		})
	})
}

func (w *world) during(faults []fault, hold func(context.Context)) {
	ctx, began := w.t.Context(), time.Now()
	var names []string
	for _, f := range faults {
		names = append(names, f.name)
	}
	name := strings.Join(names, " + ")
	w.referee.setScene(name)
	for _, f := range faults {
		w.must.Succeed(f.inject(ctx, w))
	}
	newcomer := w.changeAssociations()
	hold(ctx)
	heal := func(lasting bool) {
		for _, f := range slices.Backward(faults) {
			if f.heal != nil && f.lasting == lasting {
				w.must.Succeed(f.heal(ctx, w))
			}
		}
	}
	heal(false)
	healed := time.Now()
	w.awaitServed(healed)
	served := time.Since(healed)
	w.awaitNewcomer(newcomer)
	w.t.Logf("%5.1f s of %s: all pods served %.1f s later, mirror and a new pod %.1f s later",
		healed.Sub(began).Seconds(), name, served.Seconds(), time.Since(healed).Seconds())
	heal(true)
	if w.t.Failed() {
		w.t.FailNow()
	}
}
