// Package eksapi reads one cluster's Pod Identity associations. It makes each
// call once: the look-up queue paces and repeats them.
package eksapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/smithy-go"
	"golang.org/x/time/rate"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/lookup"
	"podcreds.io/podcreds/webhook/names"
)

// dropEvery keeps a lasting denial from fetching credentials for every call.
const dropEvery = 5 * time.Second

// Client is safe for concurrent use.
type Client struct {
	api         *eks.Client
	cluster     *string
	credentials aws.CredentialsProvider
	dropping    rate.Sometimes
}

// New connects to nothing yet.
func New(config aws.Config, cluster string) *Client {
	api := eks.NewFromConfig(config, func(o *eks.Options) {
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		o.Credentials = marked{o.Credentials}
	})
	return &Client{api: api, cluster: &cluster, credentials: config.Credentials, dropping: rate.Sometimes{Interval: dropEvery}}
}

// dropIfDenied forgets the webhook's own credentials, so that a change of its role takes effect.
func (c *Client) dropIfDenied(err error) error {
	if cache, ok := c.credentials.(*aws.CredentialsCache); ok && Classify(err) == Denied {
		c.dropping.Do(cache.Invalidate)
	}
	return err
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// List implements lookup.Source. A page may be empty and still have a successor.
func (c *Client) List(ctx context.Context, scope names.Scope, token string) (lookup.Page, error) {
	output, err := c.api.ListPodIdentityAssociations(ctx, &eks.ListPodIdentityAssociationsInput{
		ClusterName: c.cluster, MaxResults: aws.Int32(lookup.PageSize), NextToken: unlessEmpty(token),
		Namespace: unlessEmpty(scope.Namespace), ServiceAccount: unlessEmpty(scope.Name),
	})
	if Classify(err) == Rejected && scope.Namespace != "" && token == "" {
		// EKS holds no such name, and one tenant's odd name must not look like an outage.
		return lookup.Page{}, nil
	}
	if err != nil {
		return lookup.Page{}, c.dropIfDenied(err)
	}
	page := lookup.Page{Entries: make([]lookup.Entry, len(output.Associations)), Next: aws.ToString(output.NextToken)}
	for i, a := range output.Associations {
		page.Entries[i] = lookup.Entry{
			Account: association.Account{Namespace: aws.ToString(a.Namespace), Name: aws.ToString(a.ServiceAccount)},
			ID:      aws.ToString(a.AssociationId),
		}
	}
	return page, nil
}

// Classify implements lookup.Source.
func (*Client) Classify(err error) lookup.Failure {
	switch Classify(err) {
	case Throttled:
		return lookup.Throttling
	case Denied:
		return lookup.Denial
	}
	return lookup.Temporary
}

// Details is what only a description tells.
type Details struct {
	RoleARN, TargetRoleARN string
	CreatedAt, ModifiedAt  time.Time
}

// Describe returns times in whole seconds of UTC, as they are stored.
func (c *Client) Describe(ctx context.Context, id string) (Details, error) {
	output, err := c.api.DescribePodIdentityAssociation(ctx, &eks.DescribePodIdentityAssociationInput{ClusterName: c.cluster, AssociationId: &id})
	if err != nil {
		return Details{}, c.dropIfDenied(err)
	}
	a := output.Association
	if a == nil {
		return Details{}, fmt.Errorf("EKS described %s with an empty reply", id)
	}
	return Details{
		RoleARN:       aws.ToString(a.RoleArn),
		TargetRoleARN: aws.ToString(a.TargetRoleArn),
		CreatedAt:     aws.ToTime(a.CreatedAt).UTC().Truncate(time.Second),
		ModifiedAt:    aws.ToTime(a.ModifiedAt).UTC().Truncate(time.Second),
	}, nil
}

// Class is the kind of a call's outcome, and the metric's label.
type Class string

// Denied includes having no credentials at all, which has the same cure.
const (
	OK        Class = "ok"
	Denied    Class = "denied"
	Throttled Class = "throttled"
	NotFound  Class = "not_found"
	Rejected  Class = "rejected"
	Failed    Class = "error"
)

// Classify sorts the errors of this package's calls.
func Classify(err error) Class {
	if err == nil {
		return OK
	}
	if errors.Is(err, errNoCredentials) {
		return Denied
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		switch api.ErrorCode() {
		case "AccessDeniedException":
			return Denied
		case "ThrottlingException", "TooManyRequestsException":
			return Throttled
		case "ResourceNotFoundException":
			return NotFound
		case "InvalidParameterException":
			return Rejected
		}
	}
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		switch response.HTTPStatusCode() {
		case http.StatusForbidden:
			return Denied
		case http.StatusTooManyRequests:
			return Throttled
		}
	}
	return Failed
}

var errNoCredentials = errors.New("the webhook has no AWS credentials")

// marked lets Classify tell a failure to get credentials from a failure of EKS.
type marked struct{ provider aws.CredentialsProvider }

func (m marked) Retrieve(ctx context.Context) (aws.Credentials, error) {
	if m.provider == nil {
		return aws.Credentials{}, errNoCredentials
	}
	credentials, err := m.provider.Retrieve(ctx)
	if err != nil {
		return credentials, fmt.Errorf("%w: %w", errNoCredentials, err)
	}
	return credentials, nil
}
