package exchange

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// The calls, as metrics and messages name them.
const (
	eksAPI         = "AssumeRoleForPodIdentity"
	webIdentityAPI = "AssumeRoleWithWebIdentity"
	chainAPI       = "AssumeRole"
)

var errUnusable = errors.New("the answer held no usable credentials")

// call is what a message needs to know about a call that failed.
type call struct {
	api     string
	account association.Account
	cluster string
	// role is the one being assumed, and sourceRole the one that assumes it. EKS Auth tells neither.
	role, sourceRole string
}

func (c call) explain(err error) *fault.Error {
	failure := &fault.Error{Cause: report.UpstreamUnavailable}
	detail, status := err.Error(), 0
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		failure.RequestID, status, detail = scrub(response.ServiceRequestID()), response.HTTPStatusCode(), response.Err.Error()
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		failure.Cause = c.classify(answer.ErrorCode(), answer.ErrorMessage(), status)
		detail = answer.ErrorCode() + ": " + answer.ErrorMessage()
	} else if errors.Is(err, errNodeCredentials) {
		failure.Cause = report.NodeCredentials
		_, detail, _ = strings.Cut(detail, errNodeCredentials.Error()+": ")
	}
	failure.Message = c.advice(failure.Cause)
	if failure.Cause != report.NoAssociation {
		failure.Message += ". Details: " + scrub(detail)
	}
	return failure
}

// classify takes an unknown answer for a temporary one, which keeps valid credentials in place.
func (c call) classify(code, message string, status int) report.Cause {
	signedByNode := c.api == eksAPI
	switch code {
	case "ResourceNotFoundException":
		return report.NoAssociation
	case "AccessDeniedException", "AccessDenied":
		if signedByNode && strings.Contains(message, "eks-auth:"+eksAPI) {
			return report.NodeRoleDenied
		}
		return report.TrustRefused
	case "ExpiredTokenException":
		// EKS Auth answers 400 about the pod's token. AWS's front door answers 403 about the caller's session.
		if signedByNode && status == http.StatusForbidden {
			return report.NodeCredentials
		}
		return report.TokenExpired
	case "InvalidTokenException", "InvalidIdentityToken", "IDPRejectedClaim":
		// STS has one code for a bad token and for its own failure to fetch the issuer's keys.
		if strings.Contains(message, "retrieve") && strings.Contains(message, "verification key") {
			return report.UpstreamUnavailable
		}
		return report.TokenRejected
	case "UnrecognizedClientException", "InvalidSignatureException", "InvalidClientTokenId", "IncompleteSignatureException":
		if signedByNode {
			return report.NodeCredentials
		}
	case "InvalidParameterException", "InvalidRequestException", "ValidationError", "MalformedPolicyDocument",
		"PackedPolicyTooLarge", "RegionDisabledException":
		return report.RequestRejected
	case "ThrottlingException", "Throttling", "RequestLimitExceeded":
		return report.Throttled
	}
	if status == http.StatusTooManyRequests {
		return report.Throttled
	}
	return report.UpstreamUnavailable
}

func (c call) advice(cause report.Cause) string {
	account, service := "service account "+c.account.String(), "STS"
	if c.api == eksAPI {
		service = "EKS Auth"
	}
	switch cause {
	case report.NoAssociation:
		return fmt.Sprintf("%s has no association in cluster %s, or a new one has not reached EKS Auth yet. Create one with "+
			"`aws eks create-pod-identity-association --cluster-name %[2]s --namespace %s --service-account %s --role-arn ROLE_ARN`, "+
			"and this pod gets credentials with no restart", account, c.cluster, c.account.Namespace, c.account.Name)
	case report.NodeRoleDenied:
		return "EKS Auth denied the node's role when it asked for " + account + ". Allow eks-auth:" + eksAPI + " on the node role"
	case report.TrustRefused:
		return service + " refused " + account + " its role. " + c.trustAdvice()
	case report.TokenRejected:
		if c.api == eksAPI {
			return "EKS Auth rejected the token of " + account + ". It must come from cluster " + c.cluster + ", with the audience pods.eks.amazonaws.com"
		}
		return "STS rejected the token of " + account + ". The AWS account of " + c.role +
			" needs an IAM OIDC provider for the cluster's issuer, with the token's audience in its client list"
	case report.TokenExpired:
		return service + " says that the token of " + account + " has expired. Read the token file again, and check the node's clock"
	case report.RequestRejected:
		if c.api == eksAPI {
			return "EKS Auth rejected the request for " + account + ". Check the association, and that the cluster's name is " + c.cluster
		}
		return "STS rejected the request for " + account + ". Check the Association's duration against the role's maximum, its policy, and that STS is active in the region"
	case report.NodeCredentials:
		return "the agent cannot sign as the node, so it cannot ask for " + account +
			". Check the node's instance profile and clock, or a hybrid node's credentials file"
	case report.Throttled:
		return service + " is throttling the AWS account, so " + account + " has to wait. The agent keeps trying; if this lasts, ask AWS for a higher quota"
	}
	return service + " failed to answer for " + account + ". The agent keeps trying; if this lasts, check the node's route, proxy or VPC endpoint for " + service
}

func (c call) trustAdvice() string {
	switch c.api {
	case webIdentityAPI:
		return fmt.Sprintf("The trust policy of %s must allow sts:%s for the cluster's OIDC provider, the token's audience and the subject system:serviceaccount:%s:%s",
			c.role, c.api, c.account.Namespace, c.account.Name)
	case chainAPI:
		return fmt.Sprintf("The trust policy of %s must allow sts:%s for %s, with the external id if it asks for one, and that role must be allowed to call it",
			c.role, c.api, c.sourceRole)
	}
	return "The role's trust policy must allow sts:AssumeRole and sts:TagSession for pods.eks.amazonaws.com"
}

// scrub makes another party's text fit to show: one short line with no secret.
// AWS quotes rejected parameters, and on later lines the signed request with its
// session token. No ARN has a run of token characters as long as a token's.
func scrub(text string) string {
	const longestRun, longest = 100, 400
	text, _, _ = strings.Cut(text, "\n")
	for run := range strings.FieldsFuncSeq(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("+/=_.-%", r)
	}) {
		if len(run) > longestRun {
			text = strings.Replace(text, run, "[redacted]", 1)
		}
	}
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text[:min(len(text), longest)], ""))
}
