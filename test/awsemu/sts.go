package awsemu

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4/jwt"
)

const stsNamespace = "https://sts.amazonaws.com/doc/2011-06-15/"

var sessionName = regexp.MustCompile(`^[\w+=,.@-]{2,64}$`)

type stsResult struct {
	XMLName     xml.Name
	Credentials *stsCredentials `xml:",omitempty"`
	User        *stsUser        `xml:"AssumedRoleUser,omitempty"`
	Subject     string          `xml:"SubjectFromWebIdentityToken,omitempty"`
	Account     string          `xml:",omitempty"`
	ARN         string          `xml:"Arn,omitempty"`
	UserID      string          `xml:"UserId,omitempty"`
}

type stsCredentials struct {
	AccessKeyID                   string `xml:"AccessKeyId"`
	SecretAccessKey, SessionToken string
	Expiration                    time.Time
}

type stsUser struct {
	ARN string `xml:"Arn"`
	ID  string `xml:"AssumedRoleId"`
}

// queryOperation picks the operation of the query protocol, which STS, IAM and EC2 share.
func (e *Emulator) queryOperation(x *exchange) operation {
	x.r.Form, _ = url.ParseQuery(string(x.body)) // a bad form has no action
	switch action := x.r.Form.Get("Action"); action {
	case "AssumeRoleWithWebIdentity":
		return operation{AssumeRoleWithWebIdentity, e.assumeRoleWithWebIdentity}
	case "AssumeRole":
		return operation{AssumeRole, e.assumeRole}
	case "GetCallerIdentity":
		return operation{GetCallerIdentity, e.getCallerIdentity}
	case "DescribeNetworkInterfaces":
		return operation{DescribeNetworkInterfaces, describeNetworkInterfaces}
	default:
		if op, ok := e.iamOperation(action); ok {
			return op
		}
		return operation{"sts:" + action, func(*exchange) *Error {
			return &Error{http.StatusBadRequest, "InvalidAction", "Could not find operation " + action}
		}}
	}
}

func replySTS(x *exchange, result stsResult) *Error {
	result.XMLName.Local = x.r.Form.Get("Action") + "Result"
	return replyQuery(x, stsNamespace, result)
}

func replyQuery[T stsResult | iamResult](x *exchange, namespace string, result T) *Error {
	return replyXML(x, struct {
		XMLName   xml.Name
		Result    T
		RequestID string `xml:"ResponseMetadata>RequestId"`
	}{xml.Name{Space: namespace, Local: x.r.Form.Get("Action") + "Response"}, result, x.call.RequestID})
}

func (e *Emulator) assumeRoleWithWebIdentity(x *exchange) *Error {
	invalid := Error{Status: http.StatusBadRequest, Code: "InvalidIdentityToken"}
	role := e.role(x.r.Form.Get("RoleArn"))
	switch {
	case errors.Is(x.tokenErr, jwt.ErrExpired):
		return &Error{http.StatusBadRequest, "ExpiredTokenException", "Token expired"}
	case x.tokenErr != nil:
		return invalid.saying("The web identity token is invalid: " + x.tokenErr.Error())
	case len(x.settings.ProviderAudiences) == 0:
		return invalid.saying("No OpenIDConnect provider found in your account for " + e.config.Issuer)
	case !slices.ContainsFunc(x.settings.ProviderAudiences, x.token.Audience.Contains):
		return invalid.saying("Incorrect token audience")
	case !matchesAny(role.TrustAccounts, x.call.Namespace+"/"+x.call.ServiceAccount),
		role.TrustAudience != "" && !x.token.Audience.Contains(role.TrustAudience):
		return &Error{http.StatusForbidden, "AccessDenied", "Not authorized to perform sts:AssumeRoleWithWebIdentity"}
	}
	return e.assume(x, role, role.MaxDuration)
}

func (e *Emulator) assumeRole(x *exchange) *Error {
	target := x.r.Form.Get("RoleArn")
	role := e.role(target)
	if !role.trustsRole(x.call.Caller, x.r.Form.Get("ExternalId")) {
		message := fmt.Sprintf("User: %s is not authorized to perform: sts:AssumeRole on resource: %s", e.signer(x).ARN(), target)
		return &Error{http.StatusForbidden, "AccessDenied", message}
	}
	// Every caller here is a role, and a chained session lasts an hour at most.
	return e.assume(x, role, time.Hour)
}

func (e *Emulator) assume(x *exchange, role Role, longest time.Duration) *Error {
	validation := Error{Status: http.StatusBadRequest, Code: "ValidationError"}
	name, policy := x.r.Form.Get("RoleSessionName"), x.r.Form.Get("Policy")
	seconds, err := strconv.Atoi(cmp.Or(x.r.Form.Get("DurationSeconds"), "3600"))
	duration := time.Duration(seconds) * time.Second
	switch {
	case !sessionName.MatchString(name):
		return validation.saying("Value at 'roleSessionName' failed to satisfy constraint")
	case err != nil || seconds < 900 || seconds > 43200:
		return validation.saying("Value at 'durationSeconds' failed to satisfy constraint")
	case duration > longest:
		return validation.saying("The requested DurationSeconds exceeds the MaxSessionDuration set for this role.")
	case len(policy) > 2048:
		return &Error{http.StatusBadRequest, "PackedPolicyTooLarge", "The session policy is too large."}
	case policy != "" && !json.Valid([]byte(policy)):
		return &Error{http.StatusBadRequest, "MalformedPolicyDocument", "Syntax errors in policy."}
	}
	s := e.issueFor(x, Session{RoleARN: role.ARN, Name: name, Policy: policy}, cmp.Or(x.settings.STSLifetime, duration))
	return replySTS(x, stsResult{
		Credentials: &stsCredentials{s.AccessKeyID, s.SecretAccessKey, s.SessionToken, s.Expiration},
		User:        &stsUser{s.ARN(), s.userID()},
		Subject:     x.token.Subject,
	})
}

func (e *Emulator) getCallerIdentity(x *exchange) *Error {
	s := e.signer(x)
	x.call.AccessKeyID = s.AccessKeyID
	return replySTS(x, stsResult{Account: strings.Split(s.RoleARN, ":")[4], ARN: s.ARN(), UserID: s.userID()})
}

// signer returns the session behind a request that has passed authenticate.
func (e *Emulator) signer(x *exchange) Session {
	s, _ := e.Session(authorization.FindStringSubmatch(x.r.Header.Get("Authorization"))[1])
	return s
}

// describeNetworkInterfaces stands for the calls of the CNI, which the node role may not make.
func describeNetworkInterfaces(x *exchange) *Error {
	return replyXML(x, struct {
		XMLName    xml.Name `xml:"http://ec2.amazonaws.com/doc/2016-11-15/ DescribeNetworkInterfacesResponse"`
		RequestID  string   `xml:"requestId"`
		Interfaces string   `xml:"networkInterfaceSet"`
	}{RequestID: x.call.RequestID})
}
