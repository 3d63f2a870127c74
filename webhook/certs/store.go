package certs

import (
	"bytes"
	"context"
	"maps"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/internal/kube"
)

// maxInherited bounds the CAs taken over from the caBundle. With no Secret each
// start of a replica adds one, and a replica whose own is dropped adds it again.
const maxInherited = 32

func secrets() kube.Resource { return kube.Resource{Version: "v1", Plural: "secrets"} }

// secret has every field of a Secret, so that an update loses none.
type secret struct {
	Metadata  metav1.ObjectMeta `json:"metadata"`
	Type      string            `json:"type,omitempty"`
	Immutable *bool             `json:"immutable,omitempty"`
	Data      map[string][]byte `json:"data"`
}

func (s secret) Identity() kube.Meta {
	return kube.Meta{Namespace: s.Metadata.Namespace, Name: s.Metadata.Name, ResourceVersion: s.Metadata.ResourceVersion}
}

// store brings the Secret up to date, and returns what it holds.
//
// The chart does not let the webhook create the Secret, since whoever may create
// one, even of a fixed name, can have it filled with a service account's token.
// So when it is gone each replica keeps a certificate of its own, and they share
// their CAs through published, the caBundle.
func (k *Keeper) store(ctx context.Context, hosts []string, published []byte) (stored, error) {
	key := kube.Key{Namespace: k.config.Namespace, Name: k.config.Secret}
	found, err := kube.Get[secret](ctx, k.config.Client, secrets(), key)
	missing := apierrors.IsNotFound(err)
	if missing {
		found = &secret{Metadata: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	} else if err != nil {
		return stored{}, err
	}
	data := found.Data
	if len(data) == 0 {
		data = inherit(k.unshared, published)
	}
	state, err := renew(data, k.Current(), hosts, time.Now(), k.config.Lifetime)
	if err == nil && !maps.EqualFunc(state.data, found.Data, bytes.Equal) {
		if found.Data = state.data; missing {
			err = kube.Create(ctx, k.config.Client, secrets(), *found)
		} else {
			_, err = kube.Update(ctx, k.config.Client, secrets(), *found)
		}
	}
	switch {
	case missing && apierrors.IsForbidden(err):
		k.unshared = state.data
	case err == nil:
		k.unshared = nil
	default:
		return stored{}, err
	}
	if k.problems.set(secretMissing, k.unshared != nil) {
		k.config.Log.Warn("the Secret is missing, so this replica uses a certificate of its own; the next upgrade of the chart restores it", "secret", key.String())
	}
	return state, nil
}

// inherit stands in for a Secret with no data. Other replicas may be serving under any published CA.
func inherit(unshared map[string][]byte, published []byte) map[string][]byte {
	authorities := decode(published)
	return map[string][]byte{
		chainKey: unshared[chainKey], privateKey: unshared[privateKey],
		bundleKey: encode(authorities[max(0, len(authorities)-maxInherited):]...),
	}
}
