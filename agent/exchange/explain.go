package exchange

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/report"
)

// The calls, as metrics and messages name them.
const (
	eksAPI         = "AssumeRoleForPodIdentity"
	webIdentityAPI = "AssumeRoleWithWebIdentity"
	chainAPI       = "AssumeRole"
)

var errUnusable = errors.New("the answer held no usable credentials")

// call is a call to AWS, with the facts that are known before its answer.
type call struct {
	api string
	report.Facts
}

// callerOfDenial finds the node's role in AWS's message, which is the only place that names it.
var callerOfDenial = regexp.MustCompile(`:assumed-role/(\w[\w+=,.@-]*)/`)

func (c call) explain(err error) *fault.Error {
	failure := &fault.Error{Facts: c.Facts}
	failure.Cause = report.UpstreamUnavailable
	detail, status := err.Error(), 0
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		failure.RequestID, status, detail = scrub(response.ServiceRequestID()), response.HTTPStatusCode(), response.Err.Error()
	}
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		failure.Cause, failure.Code = c.classify(answer.ErrorCode(), answer.ErrorMessage(), status), scrub(answer.ErrorCode())
		detail = answer.ErrorCode() + ": " + answer.ErrorMessage()
	} else if errors.Is(err, errNodeCredentials) {
		failure.Cause = report.NodeCredentials
		_, detail, _ = strings.Cut(detail, errNodeCredentials.Error()+": ")
	}
	if failure.Cause != report.NoAssociation {
		failure.Detail = scrub(detail)
	}
	if match := callerOfDenial.FindStringSubmatch(failure.Detail); match != nil && failure.Cause == report.NodeRoleDenied {
		failure.Caller = match[1]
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
