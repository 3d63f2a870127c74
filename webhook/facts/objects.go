package facts

import (
	"time"

	"k8s.io/apimachinery/pkg/labels"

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

func (s *Store) keepAccount(o *object) (account, bool) {
	kept := account{createdAt: o.Metadata.CreationTimestamp.Unix()}
	if says := s.config.Settings.ParseAccount(o.Metadata.Labels, o.Metadata.Annotations); says != (wiring.Account{}) {
		kept.says = new(says)
	}
	return kept, true
}

type namespace struct {
	lateBinding, repair wiring.Toggle
	unselected          bool
}

func (s *Store) keepNamespace(o *object) (namespace, bool) {
	var said wiring.Facts
	said.SetNamespace(o.Metadata.Labels, o.Metadata.Annotations)
	return namespace{said.Namespace, said.NamespaceRepair, !s.config.Selector.Matches(labels.Set(o.Metadata.Labels))}, true
}
