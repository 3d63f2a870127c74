package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/races"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

const (
	racesInRow     = 300
	raceGap        = 200 * time.Millisecond
	stormPerSecond = 100
)

// raceRow is one setting for the races. The webhook's flags are always the defaults.
type raceRow struct {
	name string
	// associations is how many there are before the races add theirs.
	associations int
	quota        float64
	listLag      time.Duration
	outage       time.Duration
	oldAccounts  bool
}

func raceScenarios() (all []scenario) {
	for _, row := range []raceRow{
		{name: "0"},
		{name: "300", associations: 300},
		{name: "1,000", associations: 1000},
		{name: "300, quota of 10 calls a second", associations: 300, quota: 10},
		{name: "5,000, new accounts", associations: manyAssociations - racesInRow},
		{name: "5,000, old accounts", associations: manyAssociations - racesInRow, oldAccounts: true},
		{name: "300, List 1 s late", associations: 300, listLag: time.Second},
		{name: "300, outage of 5 s", associations: 300, outage: 5 * time.Second},
	} {
		all = append(all, scenario{name: "races " + row.name, run: row.run, controllers: []string{"--controllers=replicaset"}})
	}
	return all
}

func (row raceRow) run(ctx context.Context, b *bench) error {
	field, err := races.NewField(ctx, b.Stack, 40)
	if err != nil {
		return err
	}
	played := field.NewRaces(racesInRow)
	ready, err := row.prepare(ctx, field, played)
	if err != nil {
		return err
	}
	bare, err := field.Storm(ctx, stormPerSecond, 3*time.Second)
	if err != nil {
		return err
	}
	if err := errors.Join(b.startReplicas(ctx), wait.Sleep(ctx, max(settle, time.Until(ready)))); err != nil {
		return err
	}
	b.AWS.Set(func(s *awsemu.Settings) {
		s.EKS.Latency, s.EKS.Rate, s.CreateLag.List = upstreamAway, row.quota, row.listLag
	})
	const span = racesInRow * raceGap
	if row.outage > 0 {
		for at, outage := range map[time.Duration]awsemu.Outage{span / 2: awsemu.Unavailable, span/2 + row.outage: awsemu.Up} {
			defer time.AfterFunc(at, func() { b.AWS.Set(func(s *awsemu.Settings) { s.EKS.Outage = outage }) }).Stop()
		}
	}
	var storm races.Storm
	var group errgroup.Group
	began := time.Now()
	group.Go(func() (err error) { storm, err = field.Storm(ctx, stormPerSecond, span); return err })
	group.Go(func() error { return field.Play(ctx, played, raceGap, 3*time.Minute) })
	if err := group.Wait(); err != nil {
		return err
	}
	calls := b.AWS.Count(func(c awsemu.Call) bool {
		return strings.HasPrefix(c.Action, "eks:") && c.Time.After(began) && c.Time.Before(began.Add(span))
	})
	b.results.addLine(raceHeading, row.line(played, float64(calls)/span.Seconds(), storm, bare))
	return nil
}

// prepare returns when the accounts will be old enough.
func (row raceRow) prepare(ctx context.Context, field *races.Field, played []*races.Race) (ready time.Time, err error) {
	if row.oldAccounts {
		err = inParallel(ctx, len(played), 8, func(i int) error {
			played[i].AccountExists = true
			return field.CreateAccount(ctx, played[i].Namespace, played[i].Name, nil)
		})
		ready = time.Now().Add(2*time.Minute + time.Second)
	}
	return ready, errors.Join(err, inParallel(ctx, row.associations, 16, func(i int) error {
		return field.Mirror(ctx, field.AWS.Associate(field.Namespace(i), fmt.Sprint("service-", i), account))
	}))
}

// startReplicas puts two replicas behind a proxy that stands for their Service.
func (b *bench) startReplicas(ctx context.Context) error {
	binary, err := tools.BuildStatic(ctx, "./cmd/podcreds-webhook")
	if err != nil {
		return err
	}
	var replicas [2]http.Handler
	for i := range replicas {
		w, err := b.StartWebhook(ctx, stack.Options{Binary: binary, Direct: true})
		if err != nil {
			return err
		}
		target, err := url.Parse(w.URL)
		if err != nil {
			return err
		}
		replicas[i] = &httputil.ReverseProxy{Transport: b.reviewTransport(), Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL = target }}
	}
	var turn atomic.Int64
	configuration, err := b.ServeWebhook("podcreds", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		replicas[turn.Add(1)%2].ServeHTTP(w, r)
	}))
	if err != nil {
		return err
	}
	return b.Register(ctx, configuration)
}

const raceHeading = "| Associations | Missed at admission | Still wrong after repair | Time to repair, p50 and longest | EKS calls a second " +
	"| Ordinary pods' added latency, p50 and p99 | Ordinary pods with a warning |"

func (row raceRow) line(played []*races.Race, calls float64, storm, bare races.Storm) string {
	var missed, wrong int
	var repairs []time.Duration
	for _, r := range played {
		if r.Missed() {
			missed++
		}
		if r.Wired == nil {
			wrong++
		} else if r.Missed() {
			repairs = append(repairs, r.Repair)
		}
	}
	var repair string
	if len(repairs) > 0 {
		repair = fmt.Sprintf("%.1f s, %.1f s", percentile(repairs, 50).Seconds(), percentile(repairs, 100).Seconds())
	}
	added := func(p float64) int64 { return (percentile(storm.Took, p) - percentile(bare.Took, p)).Milliseconds() }
	return fmt.Sprintf("| %s | %d | %d | %s | %.1f | %d ms, %d ms | %d of %d |",
		row.name, missed, wrong, repair, calls, added(50), added(99), storm.Warned, len(storm.Took))
}
