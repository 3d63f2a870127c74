package exchange

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/report"
)

func TestCallsUseTheConnectionsThatWereMadeForThem(t *testing.T) {
	const pods = 8
	for name, c := range map[string]struct {
		http2       bool
		connections int32
	}{"HTTP/1.1": {false, pods}, "HTTP/2": {true, 1}} {
		t.Run(name, func(t *testing.T) {
			var connections, resumed, touches atomic.Int32
			var allTouching sync.WaitGroup
			allTouching.Add(pods)
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodHead && r.Header.Get("Authorization") != "" {
					t.Error("the request that only opens a connection is signed")
				}
				// Holding them keeps one connection from serving several.
				if r.Method == http.MethodHead && touches.Add(1) > 1 {
					if allTouching.Done(); r.TLS.DidResume {
						resumed.Add(1)
					}
					allTouching.Wait()
				}
				w.WriteHeader(http.StatusForbidden)
			}))
			server.EnableHTTP2 = c.http2
			server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
				if state == http.StateNew {
					connections.Add(1)
				}
			}
			server.StartTLS()
			defer server.Close()
			trusting, _ := server.Client().Transport.(*http.Transport)
			client := New(Config{Cluster: "test", Endpoint: server.URL, Observe: func(string, report.Cause) {}, SDK: aws.Config{
				Region: "us-west-2", Credentials: credentials.NewStaticCredentialsProvider("key", "secret", ""), RetryMaxAttempts: 1,
				HTTPClient: awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.TLSClientConfig.RootCAs = trusting.TLSClientConfig.RootCAs }),
			}})

			client.connect(context.Background(), pods)
			var calls sync.WaitGroup
			for range pods {
				calls.Go(func() { _, _ = client.EKS(t.Context(), &token.Token{Raw: "token"}) })
			}
			calls.Wait()
			if connections.Load() != c.connections || resumed.Load() != c.connections-1 {
				t.Errorf("%d connections, of which %d resumed a session", connections.Load(), resumed.Load())
			}
		})
	}
}
