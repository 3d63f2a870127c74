// Package eksapi reads one cluster's Pod Identity associations. It makes each
// call once: pacing and retries are the callers' to budget.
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

	"podcreds.io/podcreds/internal/association"
)

// Client is safe for concurrent use.
type Client struct {
	api     *eks.Client
	cluster *string
}

// New connects to nothing yet.
func New(config aws.Config, cluster string) *Client {
	return &Client{cluster: &cluster, api: eks.NewFromConfig(config, func(o *eks.Options) {
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		o.Credentials = marked{o.Credentials}
	})}
}

// Summary is all that a listing says about an association.
type Summary struct {
	Account association.Account
	ID      string
}

// pageSize is the most that EKS allows.
const pageSize = 100

// Page returns one page of associations and the token of the next, or "".
func (c *Client) Page(ctx context.Context, token string) ([]Summary, string, error) {
	return c.list(ctx, &eks.ListPodIdentityAssociationsInput{}, token)
}

// Exists asks about one account.
func (c *Client) Exists(ctx context.Context, account association.Account) (bool, error) {
	filter := &eks.ListPodIdentityAssociationsInput{Namespace: &account.Namespace, ServiceAccount: &account.Name}
	// A filtered page may be empty and still have a successor.
	for token := ""; ; {
		page, next, err := c.list(ctx, filter, token)
		if err != nil {
			return false, err
		}
		for _, summary := range page {
			if summary.Account == account {
				return true, nil
			}
		}
		if next == "" {
			return false, nil
		}
		token = next
	}
}

func (c *Client) list(ctx context.Context, input *eks.ListPodIdentityAssociationsInput, token string) ([]Summary, string, error) {
	input.ClusterName, input.MaxResults = c.cluster, aws.Int32(pageSize)
	if token != "" {
		input.NextToken = &token
	}
	output, err := c.api.ListPodIdentityAssociations(ctx, input)
	if err != nil {
		return nil, "", err
	}
	page := make([]Summary, len(output.Associations))
	for i, a := range output.Associations {
		page[i] = Summary{
			Account: association.Account{Namespace: aws.ToString(a.Namespace), Name: aws.ToString(a.ServiceAccount)},
			ID:      aws.ToString(a.AssociationId),
		}
	}
	return page, aws.ToString(output.NextToken), nil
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
		return Details{}, err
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
