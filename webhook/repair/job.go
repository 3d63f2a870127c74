package repair

import (
	"context"
	"errors"

	"podcreds.io/podcreds/internal/kube"
)

// errLastTry means that the Job would count the eviction as a failure that it cannot afford.
var errLastTry = errors.New("the eviction could cost the Job its last try")

type job struct {
	Metadata kube.Meta `json:"metadata"`
	Spec     struct {
		BackoffLimit         int  `json:"backoffLimit"`
		BackoffLimitPerIndex *int `json:"backoffLimitPerIndex"`
		// Its rules can fail the whole Job on an evicted pod's exit code.
		PodFailurePolicy *struct{} `json:"podFailurePolicy"`
	} `json:"spec"`
	Status struct {
		Failed      int `json:"failed"`
		Terminating int `json:"terminating"`
		Uncounted   struct {
			Failed []string `json:"failed"`
		} `json:"uncountedTerminatedPods"`
	} `json:"status"`
}

func (j job) Identity() kube.Meta { return j.Metadata }

// hasTryToSpare counts the failures of all indexes against the limit of one, which errs on the safe side.
func (j *job) hasTryToSpare() bool {
	limit := j.Spec.BackoffLimit
	if j.Spec.BackoffLimitPerIndex != nil {
		limit = min(limit, *j.Spec.BackoffLimitPerIndex)
	}
	return j.Spec.PodFailurePolicy == nil && j.Status.Failed+j.Status.Terminating+len(j.Status.Uncounted.Failed) < limit
}

func (t *term) checkJob(ctx context.Context, key kube.Key) error {
	j, err := kube.Get[job](ctx, t.config.Client, kube.Resource{Group: "batch", Version: "v1", Plural: "jobs"}, key)
	if err == nil && !j.hasTryToSpare() {
		return errLastTry
	}
	return err
}
