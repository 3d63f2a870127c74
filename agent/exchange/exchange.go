// Package exchange trades a pod's token for role credentials, with EKS Auth or
// STS. It makes one try per call: retries belong to package session, and their budget to package scheduler.
package exchange

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/eksauth"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/middleware"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// Credentials are one role session. They do not change once they are shared.
type Credentials struct {
	AccessKeyID     string    `json:"accessKeyId"`
	SecretAccessKey string    `json:"secretAccessKey"`
	SessionToken    string    `json:"sessionToken"`
	Expires         time.Time `json:"expires"`
	// Lifetime is measured on AWS's clock, so the node's may be wrong.
	Lifetime time.Duration      `json:"lifetime"`
	Origin   association.Origin `json:"origin"`
	// Role is the role's ARN. EKS Auth does not tell its path.
	Role          string `json:"role"`
	AssociationID string `json:"associationId,omitempty"`
	// Spec is the Declared association that they were issued for.
	Spec      association.Spec `json:"spec,omitzero"`
	RequestID string           `json:"requestId"`
}

func (c Credentials) String() string { return "credentials " + c.AccessKeyID }

// GoString keeps the secrets out of %#v.
func (c Credentials) GoString() string { return c.String() }

// LogValue keeps the secrets out of logs.
func (c Credentials) LogValue() slog.Value { return slog.StringValue(c.String()) }

// AccountID returns the AWS account of the role.
func (c *Credentials) AccountID() string {
	role, _ := arn.Parse(c.Role)
	return role.AccountID
}

// IsRole reports whether they belong to a role.
func (c *Credentials) IsRole(roleARN string) bool { return association.SameRole(c.Role, roleARN) }

// Facts describes the call that issued them.
func (c *Credentials) Facts(account association.Account) report.Facts {
	return report.Facts{Cause: report.Served, Account: account, Origin: c.Origin, Role: c.Role, RequestID: c.RequestID}
}

// Config describes a Client.
type Config struct {
	// Cluster is the EKS cluster's name, or empty outside EKS.
	Cluster string
	Node    string
	// Endpoint overrides the URL of EKS Auth.
	Endpoint string
	// SDK comes from LoadSettings.
	SDK aws.Config
	// Observe is told the outcome of each call.
	Observe func(api string, outcome report.Cause)
}

// Client calls AWS.
type Client struct {
	config Config
	eks    *eksauth.Client
	sts    *sts.Client
	// wrong is what CheckSettings last found.
	wrong atomic.Pointer[fault.Error]
}

// New makes no call.
func New(config Config) *Client {
	return &Client{
		config: config,
		eks: eksauth.NewFromConfig(config.SDK, keepWarm, func(options *eksauth.Options) {
			if config.Endpoint != "" {
				options.BaseEndpoint = &config.Endpoint
			}
		}),
		sts: sts.NewFromConfig(config.SDK),
	}
}

// CheckNode reports why the node's own credentials cannot be had.
func (c *Client) CheckNode(ctx context.Context) error {
	_, err := c.config.SDK.Credentials.Retrieve(ctx)
	return err
}

// EKS asks EKS Auth, signing as the node.
func (c *Client) EKS(ctx context.Context, t *token.Token) (*Credentials, *fault.Error) {
	call := call{eksAPI, report.Facts{Account: t.Pod.Account, Origin: association.EKS, Cluster: c.config.Cluster, Region: c.config.SDK.Region}}
	input := &eksauth.AssumeRoleForPodIdentityInput{ClusterName: &c.config.Cluster, Token: &t.Raw}
	if c.config.Node != "" {
		input.EksNodeName = &c.config.Node
	}
	output, err := c.eks.AssumeRoleForPodIdentity(ctx, input)
	if err != nil {
		return c.failed(call, err)
	}
	credentials := &Credentials{Origin: association.EKS}
	if issued := output.Credentials; issued != nil {
		credentials.set(issued.AccessKeyId, issued.SecretAccessKey, issued.SessionToken, issued.Expiration)
	}
	if output.AssumedRoleUser != nil {
		credentials.Role = roleOfSession(aws.ToString(output.AssumedRoleUser.Arn))
	}
	if output.PodIdentityAssociation != nil {
		credentials.AssociationID = aws.ToString(output.PodIdentityAssociation.AssociationId)
	}
	return c.finish(call, credentials, output.ResultMetadata)
}

// roleOfSession turns arn:aws:sts::ID:assumed-role/NAME/SESSION into arn:aws:iam::ID:role/NAME.
func roleOfSession(session string) string {
	role, err := arn.Parse(session)
	if err != nil {
		return ""
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(role.Resource, "assumed-role/"), "/")
	role.Service, role.Resource = "iam", "role/"+name
	return role.String()
}

func (c *Credentials) set(accessKeyID, secret, sessionToken *string, expires *time.Time) {
	c.AccessKeyID, c.SecretAccessKey, c.SessionToken = aws.ToString(accessKeyID), aws.ToString(secret), aws.ToString(sessionToken)
	c.Expires = aws.ToTime(expires).UTC().Truncate(time.Second)
}

func (c *Client) finish(call call, credentials *Credentials, metadata middleware.Metadata) (*Credentials, *fault.Error) {
	credentials.RequestID, _ = awsmiddleware.GetRequestIDMetadata(metadata)
	awsNow, _ := awsmiddleware.GetServerTime(metadata)
	// The Date header is rounded down to a second.
	credentials.Lifetime = credentials.Expires.Sub(cmp.Or(awsNow, time.Now())) - time.Second
	if credentials.AccessKeyID == "" || credentials.SecretAccessKey == "" || credentials.SessionToken == "" || credentials.Lifetime <= 0 {
		return c.failed(call, errUnusable)
	}
	c.config.Observe(call.api, report.Served)
	return credentials, nil
}

func (c *Client) failed(call call, err error) (*Credentials, *fault.Error) {
	failure := call.explain(err)
	if wrong := c.wrong.Load(); wrong != nil && call.api == eksAPI {
		failure.Cause, failure.Detail = wrong.Cause, wrong.Detail
	}
	c.config.Observe(call.api, failure.Cause)
	return nil, failure
}
