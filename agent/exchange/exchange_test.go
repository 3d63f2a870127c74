package exchange_test

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// canned gives every request one answer, without touching the network.
type canned struct {
	status int
	header http.Header
	body   string
	host   string
}

func (c *canned) Do(r *http.Request) (*http.Response, error) {
	c.host = r.URL.Host
	return &http.Response{StatusCode: c.status, Header: c.header, Body: io.NopCloser(strings.NewReader(c.body))}, nil
}

func (c *canned) client(region string) *exchange.Client {
	return exchange.New(exchange.Config{Cluster: "prod", Observe: func(string, report.Cause) {}, SDK: aws.Config{
		Region: region, HTTPClient: c, Retryer: func() aws.Retryer { return aws.NopRetryer{} },
		Credentials: credentials.NewStaticCredentialsProvider("node", "secret", ""),
	}})
}

func podToken() *token.Token {
	return &token.Token{Raw: "token", Pod: token.Pod{Account: association.Account{Namespace: "shop", Name: "api"}, Name: "api-1"}}
}

func TestSTSIsCalledInTheRolesPartition(t *testing.T) {
	for _, c := range []struct{ region, partition, host string }{
		{"eu-west-1", "aws", "sts.eu-west-1.amazonaws.com"},
		{"", "aws", "sts.us-east-1.amazonaws.com"},
		{"cn-northwest-1", "aws-cn", "sts.cn-northwest-1.amazonaws.com.cn"},
		{"eu-west-1", "aws-cn", "sts.cn-north-1.amazonaws.com.cn"},
		{"cn-north-1", "aws", "sts.us-east-1.amazonaws.com"},
		{"us-gov-east-1", "aws-us-gov", "sts.us-gov-east-1.amazonaws.com"},
		{"", "aws-us-gov", "sts.us-gov-west-1.amazonaws.com"},
		{"", "aws-iso", "sts.us-iso-east-1.c2s.ic.gov"},
		{"", "aws-iso-b", "sts.us-isob-east-1.sc2s.sgov.gov"},
		{"", "aws-iso-e", "sts.eu-isoe-west-1.cloud.adc-e.uk"},
		{"", "aws-iso-f", "sts.us-isof-south-1.csp.hci.ic.gov"},
		{"", "aws-eusc", "sts.eusc-de-east-1.amazonaws.eu"},
	} {
		aws := &canned{status: http.StatusServiceUnavailable}
		_, _ = aws.client(c.region).Declared(t.Context(), podToken(), association.Spec{RoleARN: "arn:" + c.partition + ":iam::111122223333:role/app"})
		if aws.host != c.host {
			t.Errorf("a role in %s from region %q went to %s, want %s", c.partition, c.region, aws.host, c.host)
		}
	}
}

func TestEKSAuthsErrors(t *testing.T) {
	for _, c := range []struct {
		status        int
		code, message string
		want          report.Cause
	}{
		{404, "ResourceNotFoundException", "", report.NoAssociation},
		{400, "AccessDeniedException", "EKS does not have permissions to assume the role", report.TrustRefused},
		{400, "AccessDeniedException", "node is not authorized to perform: eks-auth:AssumeRoleForPodIdentity", report.NodeRoleDenied},
		{400, "ExpiredTokenException", "", report.TokenExpired},
		{403, "ExpiredTokenException", "", report.NodeCredentials},
		{403, "UnrecognizedClientException", "", report.NodeCredentials},
		{400, "InvalidTokenException", "", report.TokenRejected},
		{400, "InvalidRequestException", "", report.RequestRejected},
		{429, "ThrottlingException", "", report.Throttled},
		{500, "InternalServerException", "", report.UpstreamUnavailable},
		// A proxy's own refusal must not pass for AWS's and take a pod's credentials away.
		{403, "", "", report.UpstreamUnavailable},
		{404, "", "", report.UpstreamUnavailable},
		{200, "", "", report.UpstreamUnavailable},
	} {
		aws := &canned{status: c.status, body: fmt.Sprintf(`{"message":%q}`, c.message), header: http.Header{
			"X-Amzn-Errortype": {c.code}, "X-Amzn-Requestid": {"req-7"},
		}}
		_, failure := aws.client("eu-west-1").EKS(t.Context(), podToken())
		if failure == nil || failure.Cause != c.want || !strings.Contains(failure.Error(), "service account shop/api") || c.status != 200 && failure.RequestID != "req-7" || c.code != "" && failure.Code != c.code {
			t.Errorf("%d %s: got %+v, want %s", c.status, c.code, failure, c.want)
		}
	}
}

func TestSTSsErrors(t *testing.T) {
	for _, c := range []struct {
		code, message string
		want          report.Cause
	}{
		{"InvalidIdentityToken", "No OpenIDConnect provider found in your account", report.TokenRejected},
		{"InvalidIdentityToken", "Couldn't retrieve verification key from your identity provider", report.UpstreamUnavailable},
		{"IDPCommunicationError", "", report.UpstreamUnavailable},
		{"AccessDenied", "", report.TrustRefused},
	} {
		aws := &canned{status: http.StatusBadRequest, body: fmt.Sprintf("<ErrorResponse><Error><Code>%s</Code><Message>%s</Message></Error></ErrorResponse>", c.code, c.message)}
		_, failure := aws.client("eu-west-1").Declared(t.Context(), podToken(), association.Spec{RoleARN: "arn:aws:iam::111122223333:role/app"})
		if failure == nil || failure.Cause != c.want {
			t.Errorf("%s %q: got %+v, want %s", c.code, c.message, failure, c.want)
		}
	}
}

func TestLifetimeIsOnAWSsClockAndSecretsDoNotPrint(t *testing.T) {
	awsNow := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	aws := &canned{status: http.StatusOK, header: http.Header{"Date": {awsNow.Format(http.TimeFormat)}}, body: fmt.Sprintf(`{
		"assumedRoleUser": {"arn": "arn:aws:sts::111122223333:assumed-role/App/session"},
		"credentials": {"accessKeyId": "ASIA", "secretAccessKey": "hidden", "sessionToken": "hidden", "expiration": %d.5}}`, awsNow.Add(time.Hour).Unix())}
	got, failure := aws.client("eu-west-1").EKS(t.Context(), podToken())
	if failure != nil {
		t.Fatal(failure)
	}
	if got.Lifetime != time.Hour-time.Second || !got.IsRole("arn:aws:iam::111122223333:role/team/app") || got.IsRole("arn:aws:iam::444455556666:role/App") {
		t.Errorf("a lifetime of %s for %s", got.Lifetime, got.Role)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v", got, *got, got)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "credentials", got)
	if strings.Contains(out.String(), "hidden") {
		t.Error("a secret was printed")
	}
}
