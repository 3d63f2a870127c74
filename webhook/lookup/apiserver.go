package lookup

import apierrors "k8s.io/apimachinery/pkg/api/errors"

// APIServer gives Classify to a Source that reads the cluster.
type APIServer struct{}

// Classify implements Source.
func (APIServer) Classify(err error) Failure {
	switch {
	case apierrors.IsTooManyRequests(err):
		return Throttling
	case apierrors.IsForbidden(err):
		return Denial
	}
	return Temporary
}
