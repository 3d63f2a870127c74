// Package status keeps the status of Association and ClusterAssociation objects. Only the leader runs it.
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
	// restFactor keeps passes over many accounts to a hundredth of a core.
	restFactor = 100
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

func newDeclared(metadata association.Metadata, policy string, conditions []metav1.Condition) declared {
	d := declared{version: metadata.ResourceVersion, generation: metadata.Generation, validPolicy: policy == "" || json.Valid([]byte(policy))}
	if ready := meta.FindStatusCondition(conditions, conditionReady); ready != nil {
		d.ready = *ready
	}
	return d
}

func keepDeclared(o *association.DeclaredObject) (declared, bool) {
	return newDeclared(o.Metadata, o.Spec.Policy, o.Status.Conditions), true
}

// update is a status to write.
type update struct {
	resource kube.Resource
	key      kube.Key
	version  string
	status   json.RawMessage
}

// Run works until ctx ends.
func Run(ctx context.Context, client *kube.Client, store *facts.Store, log *slog.Logger) {
	wake := make(chan struct{}, 1)
	changes := store.Changes().Subscribe(ctx, wake)
	changed := func(kube.Key) { pause.Wake(wake) }
	cache := kube.NewCache(kube.CacheConfig[association.DeclaredObject, declared]{
		Client: client, Log: log, Optional: true, Keep: keepDeclared, OnChange: changed, Query: kube.Query{Resource: association.DeclaredResource()},
	})
	patterns := kube.NewCache(kube.CacheConfig[association.ClusterObject, patterned]{
		Client: client, Log: log, Optional: true, Keep: keepPatterned, OnChange: changed, Query: kube.Query{Resource: association.ClusterResource()},
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { cache.Run(ctx) })
	running.Go(func() { patterns.Run(ctx) })
	pace := rate.NewLimiter(writeRate, writeRate)
	complain := rate.Sometimes{Interval: time.Minute}
	for pause.For(ctx, pause.Forever, wake) {
		changes.Take()
		began := time.Now()
		updates := append(declaredUpdates(cache, store), patternUpdates(patterns, store)...)
		rest := max(passEvery, restFactor*time.Since(began))
		for _, u := range updates {
			if pace.Wait(ctx) != nil {
				return
			}
			if err := u.write(ctx, client); err != nil && ctx.Err() == nil {
				complain.Do(func() {
					log.Warn("cannot write an association's status; retrying", "resource", u.resource.String(), "association", u.key.String(), "error", err)
				})
				pause.Wake(wake)
			}
		}
		pause.For(ctx, rest, nil)
	}
}

func declaredUpdates(cache *kube.Cache[declared], store *facts.Store) (updates []update) {
	for key, d := range maps.Collect(cache.All) {
		known := store.Get(association.Account(key), false)
		if ready := d.condition(&known); known.AccountIs != kube.Unknown && ready != d.ready {
			status, _ := json.Marshal(association.DeclaredStatus{Conditions: []metav1.Condition{ready}}) // It always encodes.
			updates = append(updates, update{association.DeclaredResource(), key, d.version, status})
		}
	}
	return updates
}

// condition tells what the cluster can know. Whether STS agrees shows only when a pod asks.
func (d declared) condition(known *facts.Known) metav1.Condition {
	switch winner := known.Sources().Winner(); {
	case !d.validPolicy:
		return d.invalidPolicy()
	case winner == association.EKS:
		return d.next(metav1.ConditionFalse, "OverriddenByEKS", "The service account has an EKS association, which comes first wherever an agent runs.")
	case known.AccountIs != kube.Present:
		return d.next(metav1.ConditionFalse, "NoServiceAccount", "No service account in this namespace has this object's name.")
	case winner == association.IRSA:
		return d.next(metav1.ConditionFalse, "OverriddenByIRSA", "The service account has an IRSA role, which new pods get instead.")
	}
	return d.next(metav1.ConditionTrue, "Accepted", "New pods of the service account are wired. The role's trust policy decides whether they get it.")
}

func (d declared) invalidPolicy() metav1.Condition {
	return d.next(metav1.ConditionFalse, "InvalidPolicy", "spec.policy is not valid JSON, so STS will refuse it.")
}

// next returns a Ready condition to follow the present one.
func (d declared) next(status metav1.ConditionStatus, reason, message string) metav1.Condition {
	c := metav1.Condition{
		Type: conditionReady, Status: status, Reason: reason, Message: message,
		ObservedGeneration: d.generation, LastTransitionTime: d.ready.LastTransitionTime,
	}
	if status != d.ready.Status {
		c.LastTransitionTime = metav1.Now()
	}
	return c
}

// write leaves an object that has changed since it was read to the pass which that change starts.
func (u update) write(ctx context.Context, client *kube.Client) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := kube.Patch(ctx, client, kube.Target{Resource: u.resource, Key: u.key, Subresource: "status"}, types.MergePatchType, struct {
		Metadata kube.Meta       `json:"metadata"`
		Status   json.RawMessage `json:"status"`
	}{kube.Meta{ResourceVersion: u.version}, u.status})
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
