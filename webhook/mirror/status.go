package mirror

import (
	"context"
	"encoding/json"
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
	"podcreds.io/podcreds/internal/wiring"
)

const (
	conditionReady = "Ready"
	statusInterval = time.Second
	// statusQPS is low because agents receive these writes too and gain nothing from them.
	statusQPS = 20
)

// Facts answers from memory, and tells whether the service account exists.
type Facts interface {
	Cached(account association.Account) (wiring.Facts, kube.Presence)
}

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

// KeepStatus maintains the Ready condition of every Association until ctx ends.
func KeepStatus(ctx context.Context, cluster Cluster, facts Facts) {
	cache := kube.NewCache(kube.CacheConfig[association.DeclaredObject, declared]{
		Client: cluster.Client, Log: cluster.Log, Optional: true,
		Query: kube.Query{Resource: association.DeclaredResource()},
		Keep:  keepDeclared,
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { cache.Run(ctx) })
	pace := rate.NewLimiter(statusQPS, statusQPS)
	complain := rate.Sometimes{Interval: time.Minute}
	for pause.For(ctx, statusInterval, nil) {
		for key, d := range maps.Collect(cache.All) {
			known, account := facts.Cached(association.Account(key))
			ready := d.condition(known, account)
			if account == kube.Unknown || ready == d.ready || pace.Wait(ctx) != nil {
				continue
			}
			if err := cluster.setCondition(ctx, key, d.version, ready); err != nil && ctx.Err() == nil {
				complain.Do(func() {
					cluster.Log.Warn("cannot write an Association's status; retrying", "association", key.String(), "error", err)
				})
			}
		}
	}
}

// condition tells what the cluster can know. Whether STS agrees shows only when a pod asks.
func (d declared) condition(facts wiring.Facts, account kube.Presence) metav1.Condition {
	c := metav1.Condition{Type: conditionReady, Status: metav1.ConditionFalse, ObservedGeneration: d.generation}
	switch {
	case !d.validPolicy:
		c.Reason, c.Message = "InvalidPolicy", "spec.policy is not valid JSON, so STS will refuse it."
	case facts.EKS:
		c.Reason, c.Message = "OverriddenByEKS", "The service account has an EKS association, which comes first."
	case account != kube.Present:
		c.Reason, c.Message = "NoServiceAccount", "No service account in this namespace has this object's name."
	case facts.Account.Role != "" || facts.Mapped.RoleARN != "":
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

// setCondition leaves an object that has changed since it was read to the next pass.
func (c Cluster) setCondition(ctx context.Context, key kube.Key, version string, ready metav1.Condition) error {
	patch, err := json.Marshal(struct {
		Metadata kube.Meta                  `json:"metadata"`
		Status   association.DeclaredStatus `json:"status"`
	}{kube.Meta{ResourceVersion: version}, association.DeclaredStatus{Conditions: []metav1.Condition{ready}}})
	if err != nil {
		return err
	}
	err = c.REST.Patch(types.MergePatchType).Timeout(callTimeout).
		AbsPath(apiPath, "namespaces", key.Namespace, association.DeclaredResource().Plural, key.Name, "status").Body(patch).Do(ctx).Error()
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
