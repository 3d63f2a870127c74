package kube

import (
	"net/http"
	"sync/atomic"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// OrAsNode returns settings for a client that only reads. It reads as itself or as a
// node, whichever the API server allows, so a change of its rights needs no restart.
// From Kubernetes 1.36 a pod can be allowed to read as its own node and as no other.
func OrAsNode(config *rest.Config, node string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		asNode := transport.NewImpersonatingRoundTripper(transport.ImpersonationConfig{UserName: "system:node:" + node}, next)
		return &eitherIdentity{identities: [2]http.RoundTripper{next, asNode}}
	})
	return config
}

type eitherIdentity struct {
	identities [2]http.RoundTripper
	// current is the index of the one that was allowed last.
	current atomic.Int32
}

func (e *eitherIdentity) RoundTrip(request *http.Request) (*http.Response, error) {
	current := e.current.Load()
	response, err := e.identities[current].RoundTrip(request)
	if err != nil || response.StatusCode != http.StatusForbidden {
		return response, err
	}
	_ = response.Body.Close()
	response, err = e.identities[1-current].RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK {
		e.current.Store(1 - current)
	}
	return response, err
}
