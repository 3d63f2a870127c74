package awsemu_test

import (
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/go-jose/go-jose/v4/jwt"

	"podcreds.io/podcreds/test/awsemu"
)

func TestNodeRoleFromMetadataExchangesAToken(t *testing.T) {
	f := start(t)
	f.Associate("ns", "app", "reader")
	node := f.with("", "", "")
	node.Credentials = ec2rolecreds.New(func(o *ec2rolecreds.Options) {
		o.Client = imds.New(imds.Options{Endpoint: f.url, ClientEnableState: imds.ClientEnabled, EnableFallback: aws.FalseTernary})
	})
	out, err := f.exchange(node, f.token(nil))
	f.want(err, "")

	session, _ := f.Session(*out.Credentials.AccessKeyId)
	if session.PodUID != "uid-0" || session.RoleARN != awsemu.RoleARN("reader") || !session.Expiration.Equal(*out.Credentials.Expiration) {
		t.Errorf("session of pod %q, role %q, until %s", session.PodUID, session.RoleARN, session.Expiration)
	}
	if call := f.Calls(awsemu.AssumeRoleForPodIdentity)[0]; call.Caller != awsemu.NodeRole || call.ServiceAccount != "app" {
		t.Errorf("recorded %+v", call)
	}
}

func TestBadTokensAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*token)
		code   string
	}{
		"another key":      {func(c *token) { c.key = newKey() }, "InvalidTokenException"},
		"another issuer":   {func(c *token) { c.Issuer = "https://other.invalid" }, "InvalidTokenException"},
		"another audience": {func(c *token) { c.Audience = jwt.Audience{awsemu.IRSAAudience} }, "InvalidTokenException"},
		"no pod":           {func(c *token) { c.Kubernetes.Pod = nil }, "InvalidTokenException"},
		"no expiry":        {func(c *token) { c.Expiry = nil }, "InvalidTokenException"},
		"expired":          {func(c *token) { c.Expiry = jwt.NewNumericDate(time.Now().Add(-time.Minute)) }, "ExpiredTokenException"},
		"no association":   {func(c *token) { c.Kubernetes.Namespace = "other" }, "ResourceNotFoundException"},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t)
			f.Associate("ns", "app", "reader")
			_, err := f.exchange(f.as(awsemu.NodeRole), f.token(c.change))
			f.want(err, c.code)
		})
	}
}

func TestCallerAndTrustAreChecked(t *testing.T) {
	f := start(t)
	f.Associate("ns", "app", "reader")
	token, node := f.token(nil), f.Login(awsemu.NodeRole)

	_, err := f.exchange(f.with(node.AccessKeyID, "wrong", node.SessionToken), token)
	f.want(err, "InvalidSignatureException")
	_, err = f.exchange(f.with("ASIAUNKNOWN", "secret", "token"), token)
	f.want(err, "UnrecognizedClientException")
	_, err = f.exchange(f.as("admin"), token)
	f.want(err, "AccessDeniedException")
	if !strings.Contains(err.Error(), "not authorized to perform: "+awsemu.AssumeRoleForPodIdentity) {
		t.Errorf("the denial does not name the action: %v", err)
	}

	f.PutRole(awsemu.Role{ARN: "reader"})
	_, err = f.exchange(f.as(awsemu.NodeRole), token)
	f.want(err, "AccessDeniedException")
}

func TestEachReaderHasItsOwnLag(t *testing.T) {
	f := start(t)
	node, token, never := f.as(awsemu.NodeRole), f.token(nil), awsemu.Lag{Auth: time.Hour, Webhook: time.Hour}
	f.Set(func(s *awsemu.Settings) { s.CreateLag, s.DeleteLag, s.LagError = never, never, awsemu.InvalidRequest })

	f.Associate("ns", "app", "old")
	_, err := f.exchange(node, token)
	f.want(err, "InvalidRequestException")
	if f.WebhookKnows("ns", "app") {
		t.Error("the managed webhook knows too early")
	}

	f.Associate("ns", "app", "new")
	f.Dissociate("ns", "app")
	out, err := f.exchange(node, token)
	f.want(err, "")
	if !strings.Contains(*out.AssumedRoleUser.Arn, "/new/") || !f.WebhookKnows("ns", "app") {
		t.Errorf("before the deletion arrives: %s, known: %t", *out.AssumedRoleUser.Arn, f.WebhookKnows("ns", "app"))
	}
}

func TestOutagesAndThrottling(t *testing.T) {
	f := start(t)
	f.Associate("ns", "app", "reader")
	node, token := f.as(awsemu.NodeRole), f.token(nil)
	for outage, code := range map[awsemu.Outage]string{
		awsemu.Unavailable: "ServiceUnavailableException", awsemu.Internal: "InternalServerException", awsemu.Throttling: "ThrottlingException",
	} {
		f.Set(func(s *awsemu.Settings) { s.EKSAuth.Outage = outage })
		_, err := f.exchange(node, token)
		f.want(err, code)
	}

	f.Set(func(s *awsemu.Settings) { s.EKSAuth = awsemu.Service{Rate: 0.001} })
	for _, code := range []string{"", "ThrottlingException"} {
		_, err := f.exchange(node, token)
		f.want(err, code)
	}
}

func TestClockOffset(t *testing.T) {
	f := start(t)
	f.Associate("ns", "app", "reader")
	f.Set(func(s *awsemu.Settings) { s.ClockOffset = -10 * time.Minute })
	out, err := f.exchange(f.as(awsemu.NodeRole), f.token(nil))
	f.want(err, "")
	date, _ := awsmiddleware.GetServerTime(out.ResultMetadata)
	if behind, life := time.Since(date), out.Credentials.Expiration.Sub(date); behind < 10*time.Minute || life > 6*time.Hour {
		t.Errorf("Date is %s behind, and the credentials last %s from it", behind, life)
	}

	f.Set(func(s *awsemu.Settings) { s.ClockOffset = time.Hour })
	_, err = f.exchange(f.as(awsemu.NodeRole), f.token(nil))
	f.want(err, "InvalidSignatureException")
}
