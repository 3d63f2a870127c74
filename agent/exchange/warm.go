package exchange

import (
	"context"
	"crypto/tls"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/eksauth"

	"podcreds.io/podcreds/internal/pause"
)

// A pod asks for credentials a few seconds after it is scheduled, often beside many others,
// and a new connection costs more than the call. So connections are made while pods start.
const (
	// maxWarm is also the most connections in all, since waiting for a free one is quicker than a handshake.
	// They take about 6 MiB, until the SDK closes idle ones after 90 s.
	maxWarm = 128
	// warmFor is shorter than the time after which a load balancer closes an idle connection.
	warmFor     = 45 * time.Second
	warmTimeout = 5 * time.Second
	// gatherFor lets the pods that are scheduled together be counted together.
	gatherFor = 100 * time.Millisecond
)

// keepWarm has a client keep its connections, and resume TLS sessions on new ones.
func keepWarm(options *eksauth.Options) {
	if client, ok := options.HTTPClient.(*awshttp.BuildableClient); ok {
		options.HTTPClient = client.WithTransportOptions(func(t *http.Transport) {
			t.MaxConnsPerHost, t.MaxIdleConnsPerHost, t.MaxIdleConns = maxWarm, maxWarm, maxWarm
			t.TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(4)
		})
	}
}

// Warm opens a connection to EKS Auth for each pod that is starting, whenever wake is signalled, until ctx ends.
func (c *Client) Warm(ctx context.Context, starting func() int, wake <-chan struct{}) {
	var open int
	var openedAt time.Time
	for pause.For(ctx, pause.Forever, wake) && pause.For(ctx, gatherFor, nil) {
		if time.Since(openedAt) >= warmFor {
			open = 0
		}
		// Growing by doubling keeps pods that come one by one to two requests each.
		wanted := min(starting(), maxWarm)
		if wanted > 0 && open < wanted && wanted >= min(2*open, maxWarm) {
			open, openedAt = c.connect(ctx, wanted), time.Now()
		}
	}
}

// connect returns for how many pods there is no need to connect again.
func (c *Client) connect(ctx context.Context, wanted int) int {
	ctx, cancel := context.WithTimeout(ctx, warmTimeout)
	defer cancel()
	// The first brings the TLS session that the others resume. With HTTP/2 it serves all pods, and after a failure more would fail too.
	if version, err := c.touch(ctx); err != nil || version > 1 {
		return maxWarm
	}
	var others sync.WaitGroup
	for range wanted {
		// A failure costs only the head start.
		others.Go(func() { _, _ = c.touch(ctx) })
	}
	others.Wait()
	return wanted
}

// touch sends an unsigned HEAD, which calls no API, and returns the major version of HTTP in the answer.
func (c *Client) touch(ctx context.Context) (version int, err error) {
	options := c.eks.Options()
	endpoint, err := options.EndpointResolverV2.ResolveEndpoint(ctx, eksauth.EndpointParameters{
		Region: &options.Region, Endpoint: options.BaseEndpoint,
		UseFIPS: aws.Bool(options.EndpointOptions.UseFIPSEndpoint == aws.FIPSEndpointStateEnabled),
	})
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, endpoint.URI.String(), http.NoBody)
	if err != nil {
		return 0, err
	}
	response, err := options.HTTPClient.Do(request)
	if err != nil {
		return 0, err
	}
	return response.ProtoMajor, response.Body.Close()
}
