package certs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/internal/kube"
)

var errOtherInstall = errors.New("a cluster can have only one install of podcreds")

func configurations() kube.Resource {
	return kube.Resource{Group: "admissionregistration.k8s.io", Version: "v1", Plural: "mutatingwebhookconfigurations"}
}

// configuration is a MutatingWebhookConfiguration, or a patch of one.
type configuration struct {
	Metadata struct {
		kube.Meta
		ManagedFields []metav1.ManagedFieldsEntry `json:"managedFields,omitempty"`
	} `json:"metadata"`
	Webhooks []entry `json:"webhooks"`
}

type entry struct {
	Name         string       `json:"name"`
	ClientConfig clientConfig `json:"clientConfig"`
}

type clientConfig struct {
	CABundle []byte    `json:"caBundle"`
	URL      string    `json:"url,omitempty"`
	Service  *kube.Key `json:"service,omitempty"`
}

func (c configuration) Identity() kube.Meta { return c.Metadata.Meta }

func (k *Keeper) service() kube.Key {
	return kube.Key{Namespace: k.config.Namespace, Name: k.config.Service}
}

// readConfiguration leaves out the entries that call another Service, whose
// caBundle is not ours to write. A configuration that does not exist has no entries.
func (k *Keeper) readConfiguration(ctx context.Context) (*configuration, error) {
	c, err := kube.Get[configuration](ctx, k.config.Client, configurations(), kube.Key{Name: k.config.Configuration})
	if apierrors.IsNotFound(err) {
		c = &configuration{}
	} else if err != nil {
		return nil, err
	}
	var other *kube.Key
	c.Webhooks = slices.DeleteFunc(c.Webhooks, func(e entry) bool {
		service := e.ClientConfig.Service
		if service == nil || *service == k.service() {
			return false
		}
		other = service
		return true
	})
	taken := other != nil && len(c.Webhooks) == 0
	if k.problems.set(otherInstall, taken); taken {
		return nil, fmt.Errorf("the MutatingWebhookConfiguration %s calls the Service %s and not %s: %w", k.config.Configuration, other, k.service(), errOtherInstall)
	}
	return c, nil
}

// hosts lists every name by which the API server may call.
func (c configuration) hosts(service kube.Key) []string {
	hosts := []string{service.Name + "." + service.Namespace + ".svc"}
	for _, webhook := range c.Webhooks {
		if parsed, err := url.Parse(webhook.ClientConfig.URL); err == nil && parsed.Host != "" {
			hosts = append(hosts, parsed.Hostname())
		}
	}
	return hosts
}

// bundle is the first caBundle that an entry has.
func (c configuration) bundle() []byte {
	for _, webhook := range c.Webhooks {
		if len(webhook.ClientConfig.CABundle) > 0 {
			return webhook.ClientConfig.CABundle
		}
	}
	return nil
}

// bundleWriters names the programs that the API server credits with a caBundle.
func (c configuration) bundleWriters() (names []string) {
	for _, fields := range c.Metadata.ManagedFields {
		if fields.FieldsV1 != nil && bytes.Contains(fields.FieldsV1.GetRawBytes(), []byte(`"f:caBundle"`)) {
			names = append(names, fields.Manager)
		}
	}
	return names
}

// publish patches, so that fields which this release does not know survive.
func (k *Keeper) publish(ctx context.Context, c *configuration, bundle []byte) error {
	if slices.ContainsFunc(c.Webhooks, func(e entry) bool { return !bytes.Equal(e.ClientConfig.CABundle, bundle) }) {
		var patch configuration
		patch.Metadata.ResourceVersion = c.Metadata.ResourceVersion
		for _, webhook := range c.Webhooks {
			patch.Webhooks = append(patch.Webhooks, entry{Name: webhook.Name, ClientConfig: clientConfig{CABundle: bundle}})
		}
		target := kube.Target{Resource: configurations(), Key: c.Metadata.Key()}
		if err := kube.Patch(ctx, k.config.Client, target, types.StrategicMergePatchType, patch); err != nil {
			return err
		}
		k.writes.add(time.Now())
		k.config.Log.Info("wrote the caBundle", "configuration", k.config.Configuration)
	}
	if k.problems.set(bundleContested, k.writes.contested(time.Now())) {
		k.config.Log.Error("something else keeps writing the caBundle, so pods may be missed; stop the other install or CA injector",
			"configuration", k.config.Configuration, "writers", c.bundleWriters())
	}
	return nil
}

const (
	// contestWrites within contestWindow are more than any rotation or rollout needs.
	contestWrites = 6
	contestWindow = time.Minute
	// contestedPause keeps a fight from flooding the API server.
	contestedPause = 2 * time.Second
)

// writeLog holds the times of this replica's last writes of the caBundle, oldest first.
type writeLog [contestWrites]time.Time

func (w *writeLog) add(now time.Time) {
	copy(w[:], w[1:])
	w[len(w)-1] = now
}

func (w *writeLog) contested(now time.Time) bool { return now.Sub(w[0]) < contestWindow }
