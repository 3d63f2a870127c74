package stack

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// ServePortForward stands in for a kubelet, for the one port-forward that `podcreds explain` makes:
// to the agent's probe port. It refuses the WebSocket that the CLI tries first.
func (a *Agent) ServePortForward(w http.ResponseWriter, r *http.Request) {
	if _, err := httpstream.Handshake(r, w, []string{portforward.PortForwardProtocolV1Name}); err != nil {
		return
	}
	connection := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, accepted <-chan struct{}) error {
		if stream.Headers().Get(corev1.StreamType) == corev1.StreamTypeData {
			go func() {
				<-accepted
				Join(r.Context(), stream, "tcp", strings.TrimPrefix(a.ProbeURL, "http://"))
			}()
		}
		return nil
	})
	if connection != nil {
		<-connection.CloseChan()
	}
}

// Join copies between a client and a new connection to the address, and closes the client afterwards.
func Join(ctx context.Context, client io.ReadWriteCloser, network, address string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	_, _ = io.Copy(client, server)
}
