// Package leader runs work on one replica at a time, and publishes that replica's report on
// its Lease. It follows the protocol of client-go's election, whose package links every API
// group and would add a third to the webhook's memory.
package leader

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/lease"
)

// A leader that is killed is replaced after leaseDuration, and one that stops within tryEvery.
// One that cannot renew stops work at renewDeadline, before any other may begin.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 12 * time.Second
	renewEvery    = 5 * time.Second
	tryEvery      = 2 * time.Second
	callTimeout   = 6 * time.Second
)

var errHeld = errors.New("another replica holds the Lease")

// Config describes an election.
type Config struct {
	Lease lease.Store
	// Identity must differ between all processes, past and present.
	Identity string
	// Report is called for every renewal.
	Report func() leaderreport.Webhook
	// Lead must return once its context ends. Terms never overlap in one process.
	Lead func(context.Context)
	Log  *slog.Logger
}

// candidate belongs to Run.
type candidate struct {
	Config
	// seen is the Lease as last read, and seenAt when it first looked so. Other replicas' clocks are never trusted.
	seen   lease.Spec
	seenAt time.Time
	// written is the Lease as this replica's last change left it, or nil if that failed. It spares a renewal its read.
	written  *lease.Lease
	complain rate.Sometimes
}

// Run stands for election, again after each lost term, until ctx ends.
func Run(ctx context.Context, config Config) {
	c := &candidate{Config: config, complain: rate.Sometimes{Interval: time.Minute}}
	for {
		if began := time.Now(); c.claim(ctx) == nil {
			c.term(ctx, began)
		}
		if !pause.For(ctx, tryEvery, nil) {
			return
		}
	}
}

func (c *candidate) term(ctx context.Context, claimedAt time.Time) {
	c.Log.Info("leading")
	leading, stop := context.WithCancel(ctx)
	lapse := time.AfterFunc(time.Until(claimedAt.Add(renewDeadline)), stop)
	var work sync.WaitGroup
	work.Go(func() { c.Lead(leading) })
	for next := tryEvery; pause.For(leading, next, nil); {
		began := time.Now()
		switch err := c.claim(leading); {
		case err == nil:
			lapse.Reset(time.Until(began.Add(renewDeadline)))
			next = renewEvery
		case errors.Is(err, errHeld):
			stop()
		default:
			next = tryEvery / 2
		}
	}
	lapse.Stop()
	stop()
	work.Wait()
	c.Log.Info("no longer leading")
	// If this fails, the Lease lapses.
	_ = c.change(context.WithoutCancel(ctx), func(l *lease.Lease) error {
		if l.Spec.HolderIdentity != c.Identity {
			return errHeld
		}
		l.Spec.HolderIdentity = ""
		return nil
	})
}

// claim takes or renews the Lease.
func (c *candidate) claim(ctx context.Context) error {
	err := c.change(ctx, func(l *lease.Lease) error {
		spec, now := &l.Spec, metav1.NowMicro()
		if spec.HolderIdentity != c.seen.HolderIdentity || !spec.RenewTime.Equal(&c.seen.RenewTime) {
			c.seen, c.seenAt = *spec, now.Time
		}
		if spec.HolderIdentity != c.Identity {
			if spec.HolderIdentity != "" && now.Sub(c.seenAt) < leaseDuration {
				return errHeld
			}
			spec.HolderIdentity, spec.AcquireTime = c.Identity, now
			spec.LeaseTransitions++
		}
		spec.RenewTime, spec.LeaseDurationSeconds = now, int(leaseDuration.Seconds())
		report, err := json.Marshal(c.Report())
		metav1.SetMetaDataAnnotation(&l.Metadata, leaderreport.Annotation, string(report))
		return err
	})
	// A lost race is part of a healthy election.
	if err != nil && ctx.Err() == nil && !errors.Is(err, errHeld) && !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		c.complain.Do(func() { c.Log.Warn("cannot take or renew the Lease; retrying", "error", err) })
	}
	return err
}

func (c *candidate) change(ctx context.Context, edit func(*lease.Lease) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	l := c.written
	if c.written = nil; l == nil || l.Metadata.ResourceVersion == "" {
		if l, err = c.Lease.Read(ctx); err != nil {
			return err
		}
	}
	if err = edit(l); err != nil {
		return err
	}
	if err = c.Lease.Write(ctx, l); err == nil {
		c.written = l
	}
	return err
}
