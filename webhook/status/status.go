// Package status keeps the Ready condition of Association objects. Only the leader runs it.
package status

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/webhook/facts"
)

const (
	conditionReady = "Ready"
	// passEvery lets one pass serve a burst of changes.
	passEvery = time.Second
	// writeRate is low because agents receive these writes too and gain nothing from them.
	writeRate   = 20
	callTimeout = 15 * time.Second
)

// declared is what decides an Association's condition, and the condition that it has.
type declared struct {
	version     string
	generation  int64
	validPolicy bool
	ready       metav1.Condition
}

func keepDeclared(o *association.DeclaredObject) (declared, bool) {
	d := declared{
		version: o.Metadata.ResourceVersion, generation: o.Metadata.Generation,
		validPolicy: o.Spec.Policy == "" || json.Valid([]byte(o.Spec.Policy)),
	}
	if ready := meta.FindStatusCondition(o.Status.Conditions, conditionReady); ready != nil {
		d.ready = *ready
	}
	return d, true
}

// Run works until ctx ends.
func Run(ctx context.Context, client *kube.Client, store *facts.Store, log *slog.Logger) {
	wake := make(chan struct{}, 1)
	changes := store.Changes().Subscribe(ctx, wake)
	cache := kube.NewCache(kube.CacheConfig[association.DeclaredObject, declared]{
		Client: client, Log: log, Optional: true, Keep: keepDeclared,
		Query:    kube.Query{Resource: association.DeclaredResource()},
		OnChange: func(kube.Key) { pause.Wake(wake) },
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { cache.Run(ctx) })
	pace := rate.NewLimiter(writeRate, writeRate)
	complain := rate.Sometimes{Interval: time.Minute}
	for pause.For(ctx, pause.Forever, wake) {
		changes.Take()
		for key, d := range maps.Collect(cache.All) {
			known := store.Get(association.Account(key))
			ready := d.condition(&known)
			if known.AccountIs == kube.Unknown || ready == d.ready || pace.Wait(ctx) != nil {
				continue
			}
			if err := setCondition(ctx, client, key, d.version, ready); err != nil && ctx.Err() == nil {
				complain.Do(func() {
					log.Warn("cannot write an Association's status; retrying", "association", key.String(), "error", err)
				})
				pause.Wake(wake)
			}
		}
		pause.For(ctx, passEvery, nil)
	}
}

// condition tells what the cluster can know. Whether STS agrees shows only when a pod asks.
func (d declared) condition(known *facts.Known) metav1.Condition {
	c := metav1.Condition{Type: conditionReady, Status: metav1.ConditionFalse, ObservedGeneration: d.generation}
	switch winner := known.Sources().Winner(); {
	case !d.validPolicy:
		c.Reason, c.Message = "InvalidPolicy", "spec.policy is not valid JSON, so STS will refuse it."
	case winner == association.EKS:
		c.Reason, c.Message = "OverriddenByEKS", "The service account has an EKS association, which comes first."
	case known.AccountIs != kube.Present:
		c.Reason, c.Message = "NoServiceAccount", "No service account in this namespace has this object's name."
	case winner == association.IRSA:
		c.Reason, c.Message = "OverriddenByIRSA", "The service account has an IRSA role, which new pods get instead."
	default:
		c.Status = metav1.ConditionTrue
		c.Reason, c.Message = "Accepted", "New pods of the service account are wired. The role's trust policy decides whether they get it."
	}
	c.LastTransitionTime = d.ready.LastTransitionTime
	if c.Status != d.ready.Status {
		c.LastTransitionTime = metav1.Now()
	}
	return c
}

// setCondition leaves an object that has changed since it was read to the pass which that change starts.
func setCondition(ctx context.Context, client *kube.Client, key kube.Key, version string, ready metav1.Condition) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := kube.Patch(ctx, client, kube.Target{Resource: association.DeclaredResource(), Key: key, Subresource: "status"}, types.MergePatchType, struct {
		Metadata kube.Meta                  `json:"metadata"`
		Status   association.DeclaredStatus `json:"status"`
	}{kube.Meta{ResourceVersion: version}, association.DeclaredStatus{Conditions: []metav1.Condition{ready}}})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
