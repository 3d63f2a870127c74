package exchange

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/partition"
	"podcreds.io/podcreds/internal/report"
)

// shortestSession is the least that STS allows, in seconds. It is enough for the first role of a chain.
const shortestSession = 900

// Declared assumes a Declared association's role with the pod's own token, and
// then its target role, if any. The node's credentials play no part.
func (c *Client) Declared(ctx context.Context, t *token.Token, spec association.Spec) (*Credentials, *fault.Error) {
	if err := spec.Check(); err != nil {
		return nil, fault.New(report.AssociationInvalid, t.Pod.Account, err.Error())
	}
	session := spec.Session(t.Pod.Account.Namespace, t.Pod.Name)
	var seconds *int32
	// The CRD admits only a valid duration, so this fails only on an empty one.
	if duration, err := time.ParseDuration(spec.Duration); err == nil {
		seconds = aws.Int32(int32(duration.Seconds()))
	}
	role, _ := arn.Parse(spec.RoleARN)
	inRegion := func(options *sts.Options) { options.Region = partition.Region(role.Partition, c.config.SDK.Region) }

	first := call{webIdentityAPI, report.Facts{Account: t.Pod.Account, Origin: association.Declared, Role: spec.RoleARN}}
	input := &sts.AssumeRoleWithWebIdentityInput{
		RoleArn: &spec.RoleARN, RoleSessionName: &session, WebIdentityToken: &t.Raw,
		DurationSeconds: seconds, Policy: optional(spec.Policy),
	}
	if spec.TargetRoleARN != "" {
		// The policy and the duration are for the role that the pod gets.
		input.DurationSeconds, input.Policy = aws.Int32(shortestSession), nil
	}
	assumed, err := c.sts.AssumeRoleWithWebIdentity(ctx, input, inRegion)
	if err != nil {
		return c.failed(first, err)
	}
	source, failure := c.finish(first, declared(spec, spec.RoleARN, assumed.Credentials), assumed.ResultMetadata)
	if failure != nil || spec.TargetRoleARN == "" {
		return source, failure
	}

	second := call{chainAPI, report.Facts{Account: t.Pod.Account, Origin: association.Declared, Role: spec.TargetRoleARN, Caller: spec.RoleARN}}
	target, err := c.sts.AssumeRole(ctx, &sts.AssumeRoleInput{
		RoleArn: &spec.TargetRoleARN, RoleSessionName: &session, ExternalId: optional(spec.ExternalID),
		DurationSeconds: seconds, Policy: optional(spec.Policy),
	}, inRegion, func(options *sts.Options) {
		options.Credentials = credentials.NewStaticCredentialsProvider(source.AccessKeyID, source.SecretAccessKey, source.SessionToken)
	})
	if err != nil {
		return c.failed(second, err)
	}
	return c.finish(second, declared(spec, spec.TargetRoleARN, target.Credentials), target.ResultMetadata)
}

func declared(spec association.Spec, role string, issued *types.Credentials) *Credentials {
	result := &Credentials{Origin: association.Declared, Role: role, Spec: spec}
	if issued != nil {
		result.set(issued.AccessKeyId, issued.SecretAccessKey, issued.SessionToken, issued.Expiration)
	}
	return result
}

func optional(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}
