//go:build measure

package clients

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"podcreds.io/podcreds/test/stack"
)

// TestLateness measures the table of docs/clients.md: for each client, and each
// delay from its first request to the association, whether one call succeeds.
func TestLateness(t *testing.T) {
	delays := map[bool][]int{false: {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 20, 29, 32}, true: {30, 50, 65}}
	type trial struct {
		client  string
		gated   bool
		seconds int
	}
	var mu sync.Mutex
	passed, clients := map[trial]bool{}, allClients(t)
	// Starting a client takes most of a core. Spacing the starts keeps that out of the others' times.
	turn := time.Tick(time.Second)

	t.Run("trials", func(t *testing.T) {
		for gated, ladder := range delays {
			for _, c := range clients {
				for _, seconds := range ladder {
					t.Run(fmt.Sprint(c.name, "-", gated, "-", seconds), func(t *testing.T) {
						t.Parallel()
						<-turn
						ok := succeeds(t, c, gated, time.Duration(seconds)*time.Second)
						mu.Lock()
						defer mu.Unlock()
						passed[trial{c.name, gated, seconds}] = ok
					})
				}
			}
		}
	})

	for _, c := range clients {
		for _, gated := range []bool{false, true} {
			bySuccess := map[bool][]int{}
			for _, seconds := range delays[gated] {
				ok := passed[trial{c.name, gated, seconds}]
				bySuccess[ok] = append(bySuccess[ok], seconds)
			}
			t.Logf("%-8s gate %-5t works at %v s, fails at %v s", c.name, gated, bySuccess[true], bySuccess[false])
			if len(bySuccess[true]) == 0 || len(bySuccess[false]) == 0 {
				t.Errorf("the delays do not bracket the limit of %s", c.name)
			}
		}
	}
}

func succeeds(t *testing.T, c client, gated bool, late time.Duration) bool {
	t.Helper()
	var p pod
	gate := func() error { return nil }
	if gated {
		p = newGatedPod(t)
		gate = p.gate()
	} else {
		p = newPod(t, nil)
	}
	call := c.start(t, p.Workload)
	var identity stack.Identity
	err := p.associateLate(late, func() (err error) {
		if err = gate(); err == nil {
			identity, err = call()
		}
		return err
	})
	if err != nil {
		t.Log(err)
		return false
	}
	p.exchangeOf(identity, nil)
	return true
}
