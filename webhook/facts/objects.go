package facts

import (
	"time"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

func core(plural string) kube.Resource { return kube.Resource{Version: "v1", Plural: plural} }

// object is a service account, a namespace or a ConfigMap.
type object struct {
	Metadata struct {
		kube.Meta
		CreationTimestamp time.Time         `json:"creationTimestamp"`
		Labels            map[string]string `json:"labels"`
		Annotations       map[string]string `json:"annotations"`
	} `json:"metadata"`
	Data map[string]string `json:"data"`
}

func (o object) Identity() kube.Meta { return o.Metadata.Meta }

// account takes 16 bytes for the many accounts that say nothing about wiring.
type account struct {
	createdAt int64
	says      *wiring.Account
}

func keepAccount(settings *wiring.Settings, o *object) account {
	kept := account{createdAt: o.Metadata.CreationTimestamp.Unix()}
	if says := settings.ParseAccount(o.Metadata.Labels, o.Metadata.Annotations); says != (wiring.Account{}) {
		kept.says = new(says)
	}
	return kept
}

func (a account) settings() wiring.Account {
	if a.says == nil {
		return wiring.Account{}
	}
	return *a.says
}

// newFor is how long an account's association may plausibly still be on its way.
const newFor = 2 * time.Minute

func (a account) isNew() bool { return time.Since(time.Unix(a.createdAt, 0)) < newFor }

func keepNamespace(o *object) wiring.Toggle {
	var said wiring.Facts
	said.SetNamespace(o.Metadata.Labels, o.Metadata.Annotations)
	return said.Namespace
}
