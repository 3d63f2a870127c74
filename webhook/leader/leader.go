// Package leader runs work on one replica at a time, and publishes that
// replica's report on its Lease.
package leader

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"podcreds.io/podcreds/internal/leaderreport"
)

// The timings of Kubernetes' own controllers. A leader that is killed is
// replaced after leaseDuration; one that stops hands over within retryPeriod.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Config describes an election.
type Config struct {
	Client    coordination.LeasesGetter
	Namespace string
	// Identity must differ between all processes, past and present.
	Identity string
	// Report is called for every renewal.
	Report func() leaderreport.Webhook
	// Lead must return once its context ends. Terms never overlap in one process.
	Lead func(context.Context)
	Log  *slog.Logger
}

// Run stands for election, again after each lost term, until ctx ends.
func Run(ctx context.Context, config Config) error {
	for ctx.Err() == nil {
		if err := term(ctx, config); err != nil {
			return err
		}
	}
	return nil
}

func term(ctx context.Context, config Config) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: config.Namespace, Name: leaderreport.Lease},
			Client:     reporting{config.Client.Leases(config.Namespace), config.Report},
			LockConfig: resourcelock.ResourceLockConfig{Identity: config.Identity},
		},
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	// The election outlives ctx until the work has stopped, so that the Lease is released last.
	electing, resign := context.WithCancel(logr.NewContext(context.WithoutCancel(ctx), logr.FromSlogHandler(quiet{config.Log.Handler()})))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		elector.Run(electing)
	}()
	select {
	case leading := <-elected:
		config.Log.Info("leading")
		leading, stop := context.WithCancel(leading)
		forget := context.AfterFunc(ctx, stop)
		config.Lead(leading)
		forget()
		stop()
		config.Log.Info("no longer leading")
	case <-ctx.Done():
	case <-ended:
	}
	resign()
	<-ended
	return nil
}

// reporting adds the report to the writes that the election makes anyway.
type reporting struct {
	coordination.LeaseInterface
	report func() leaderreport.Webhook
}

func (r reporting) Leases(string) coordination.LeaseInterface { return r }

func (r reporting) Create(ctx context.Context, lease *coordinationv1.Lease, options metav1.CreateOptions) (*coordinationv1.Lease, error) {
	return r.LeaseInterface.Create(ctx, r.annotate(lease), options)
}

func (r reporting) Update(ctx context.Context, lease *coordinationv1.Lease, options metav1.UpdateOptions) (*coordinationv1.Lease, error) {
	return r.LeaseInterface.Update(ctx, r.annotate(lease), options)
}

func (r reporting) annotate(lease *coordinationv1.Lease) *coordinationv1.Lease {
	if data, err := json.Marshal(r.report()); err == nil {
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, leaderreport.Annotation, string(data))
	}
	return lease
}
