package awsemu

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

var authorization = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=(\w+)/[^,]+, ?SignedHeaders=([^,]+), ?Signature=(\w+)$`)

// authenticate checks the request's signature and the signer's permission.
func (e *Emulator) authenticate(x *exchange) *Error {
	if x.call.Action == Metadata || x.call.Action == AssumeRoleWithWebIdentity {
		return nil
	}
	// The JSON and the query protocols name the same failures differently.
	refuse := func(jsonCode, queryCode, message string) *Error {
		if strings.HasPrefix(x.call.Action, "eks") {
			return &Error{http.StatusForbidden, jsonCode, message}
		}
		return &Error{http.StatusForbidden, queryCode, message}
	}
	parts := authorization.FindStringSubmatch(x.r.Header.Get("Authorization"))
	if parts == nil {
		return refuse("MissingAuthenticationTokenException", "MissingAuthenticationToken", "Missing Authentication Token")
	}
	session, ok := e.Session(parts[1])
	if !ok || session.SessionToken != x.r.Header.Get("X-Amz-Security-Token") {
		return refuse("UnrecognizedClientException", "InvalidClientTokenId", "The security token included in the request is invalid.")
	}
	signedAt, err := time.Parse("20060102T150405Z", x.r.Header.Get("X-Amz-Date"))
	if err != nil || !e.signedBy(x, session, signedAt, parts[2], parts[3]) {
		return refuse("InvalidSignatureException", "SignatureDoesNotMatch", "The request signature we calculated does not match the signature you provided.")
	}
	x.call.Caller = session.RoleARN
	if x.serviceName() == "sts" || x.serviceName() == "ec2" {
		x.call.Namespace, x.call.ServiceAccount, x.call.Pod, x.call.PodUID = session.Namespace, session.ServiceAccount, session.Pod, session.PodUID
	}
	switch age := x.now().Sub(signedAt); {
	case age > x.settings.MaxSkew:
		return refuse("InvalidSignatureException", "SignatureDoesNotMatch", "Signature expired")
	case -age > x.settings.MaxSkew:
		return refuse("InvalidSignatureException", "SignatureDoesNotMatch", "Signature not yet current")
	case !x.now().Before(session.Expiration):
		return refuse("ExpiredTokenException", "ExpiredToken", "The security token included in the request is expired")
	}
	return e.authorize(x, session)
}

// signedBy signs the request again, for this region and service, and compares.
func (e *Emulator) signedBy(x *exchange, s Session, at time.Time, signedHeaders, signature string) bool {
	url := *x.r.URL
	again := &http.Request{Method: x.r.Method, URL: &url, Host: x.r.Host, Header: http.Header{}}
	for name := range strings.SplitSeq(signedHeaders, ";") {
		if name == "content-length" {
			again.ContentLength = x.r.ContentLength
		} else if name != "host" {
			again.Header[http.CanonicalHeaderKey(name)] = x.r.Header.Values(name)
		}
	}
	sum := sha256.Sum256(x.body)
	key := aws.Credentials{AccessKeyID: s.AccessKeyID, SecretAccessKey: s.SecretAccessKey}
	region := e.config.Region
	if x.serviceName() == "iam" && strings.Contains(x.r.Header.Get("Authorization"), "/us-east-1/iam/") {
		// IAM is global. Given an endpoint, SDKs differ in which region they sign for.
		region = "us-east-1"
	}
	err := v4.NewSigner().SignHTTP(x.r.Context(), key, again, hex.EncodeToString(sum[:]), x.serviceName(), region, at)
	return err == nil && strings.HasSuffix(again.Header.Get("Authorization"), "Signature="+signature)
}

func (e *Emulator) authorize(x *exchange, s Session) *Error {
	// STS needs no permission here: the target role's trust policy decides.
	if x.serviceName() == "sts" || matchesAny(e.role(s.RoleARN).Allow, x.call.Action) {
		return nil
	}
	message := fmt.Sprintf("User: %s is not authorized to perform: %s on resource: %s because no identity-based policy allows the %[2]s action",
		s.ARN(), x.call.Action, e.arn("cluster/"+e.config.Cluster))
	switch x.serviceName() {
	case "ec2":
		return &Error{http.StatusForbidden, "UnauthorizedOperation", fmt.Sprintf("User: %s is not authorized to perform: %s", s.ARN(), x.call.Action)}
	case "eks":
		return &Error{http.StatusForbidden, AccessDenied.Code, message}
	}
	return AccessDenied.saying(message)
}

func (e *Emulator) arn(resource string) string {
	return "arn:aws:eks:" + e.config.Region + ":" + AccountID + ":" + resource
}
