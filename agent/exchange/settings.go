package exchange

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// eksIssuer matches the issuer of an EKS cluster, in its IPv4 and its dual-stack form, and captures the region.
var eksIssuer = regexp.MustCompile(`^https://oidc[.-]eks\.([a-z0-9-]+)\.[a-z0-9.-]+/id/\w+$`)

// CheckSettings returns a fault if the cluster's name or region is certainly wrong, and EKS then gives
// that as the cause of its failures. An outage or a missing permission is no fault. Final is false if
// another check may find out more. Issuer returns the cluster's token issuer, or "" if it cannot be read.
func (c *Client) CheckSettings(ctx context.Context, issuer func(context.Context) string) (wrong *fault.Error, final bool) {
	if c.config.Endpoint != "" {
		// Another EKS Auth may serve clusters that the region's EKS does not know.
		return nil, true
	}
	var own string
	var read sync.WaitGroup
	read.Go(func() { own = issuer(ctx) })
	described := c.describeCluster(ctx)
	read.Wait()

	facts := report.Facts{Cause: report.WrongCluster, Origin: association.EKS, Cluster: c.config.Cluster, Region: c.config.SDK.Region}
	switch match := eksIssuer.FindStringSubmatch(own); {
	case match != nil && match[1] != facts.Region:
		facts.Cause, facts.Detail = report.WrongRegion, "the cluster's token issuer is in "+match[1]
	case described.missing:
		facts.Detail = "EKS says that there is no such cluster"
	case match != nil && eksIssuer.MatchString(described.issuer) && path.Base(described.issuer) != path.Base(own):
		facts.Detail = "that cluster has another token issuer"
	case c.wrong.Load() != nil && (own == "" || !described.answered):
		// An outage does not undo what was certain.
		return c.wrong.Load(), false
	default:
		c.wrong.Store(nil)
		return nil, own != "" && described.answered
	}
	wrong = &fault.Error{Facts: facts}
	c.wrong.Store(wrong)
	return wrong, false
}

type description struct {
	// answered includes a denial.
	answered, missing bool
	issuer            string
}

// describeCluster calls eks:DescribeCluster, which AWS's policy for nodes allows. The EKS SDK would add megabytes to every node's agent.
func (c *Client) describeCluster(ctx context.Context) description {
	const emptyBody, maxBytes = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", 1 << 20
	sdk := c.config.SDK
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.eksURL(ctx)+"/clusters/"+c.config.Cluster, http.NoBody)
	if err != nil {
		return description{}
	}
	credentials, err := sdk.Credentials.Retrieve(ctx)
	if err != nil || v4.NewSigner().SignHTTP(ctx, credentials, request, emptyBody, "eks", sdk.Region, time.Now()) != nil {
		return description{}
	}
	request.Close = true
	response, err := cmp.Or[aws.HTTPClient](sdk.HTTPClient, awshttp.NewBuildableClient()).Do(request)
	if err != nil {
		return description{}
	}
	defer func() { _ = response.Body.Close() }()
	var body struct {
		Cluster struct {
			Identity struct {
				OIDC struct{ Issuer string }
			}
		}
	}
	// A body that does not decode names no issuer.
	_ = json.NewDecoder(io.LimitReader(response.Body, maxBytes)).Decode(&body)
	return description{
		answered: response.StatusCode == http.StatusOK || response.StatusCode == http.StatusForbidden,
		missing:  strings.HasPrefix(response.Header.Get("X-Amzn-Errortype"), "ResourceNotFoundException"),
		issuer:   body.Cluster.Identity.OIDC.Issuer,
	}
}

// eksURL follows the SDK's variables. By default it is STS's with another first label, in every partition.
func (c *Client) eksURL(ctx context.Context) string {
	if given := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_EKS"), aws.ToString(c.config.SDK.BaseEndpoint)); given != "" {
		return strings.TrimSuffix(given, "/")
	}
	endpoint, err := sts.NewDefaultEndpointResolverV2().ResolveEndpoint(ctx, sts.EndpointParameters{Region: &c.config.SDK.Region})
	if err != nil {
		return ""
	}
	return "https://eks." + strings.TrimPrefix(endpoint.URI.Host, "sts.")
}
