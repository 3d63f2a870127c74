package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"podcreds.io/podcreds/agent/client"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/settings"
)

const (
	// maxConnections keeps the relay within its memory. Further ones wait their turn.
	maxConnections = 64
	maxHeaderBytes = 16 << 10
	readTimeout    = 5 * time.Second
	checkEvery     = 20 * time.Millisecond
)

// Config holds the command's flags.
type Config struct {
	Address string
	// Association, if set, is the spec in JSON that the relay takes to STS.
	Association string

	spec association.Spec
}

// Validate reports all problems together.
func (c *Config) Validate() (err error) {
	if address, parseErr := netip.ParseAddrPort(c.Address); parseErr != nil || !address.Addr().IsLoopback() {
		err = errors.New("--address: want a loopback address and a port, such as " + podidentity.RelayAddress)
	}
	if c.Association != "" && (json.Unmarshal([]byte(c.Association), &c.spec) != nil || c.spec.RoleARN == "") {
		err = errors.Join(err, errors.New("--association: want an Association's spec in JSON, with a roleArn"))
	}
	return err
}

func (c *Config) source(ctx context.Context) (Source, error) {
	agent, err := client.FromEnv()
	if err != nil || c.Association == "" {
		return FromAgent(agent), err
	}
	sdk, err := exchange.LoadSettings(ctx, false)
	return FromSTS(agent.Token, exchange.New(exchange.Config{SDK: sdk, Observe: func(string, report.Cause) {}}), c.spec), err
}

// Serve relays until ctx ends. The kubelet ends a sidecar after the pod's other containers, so nothing is left to drain.
func Serve(ctx context.Context, c *Config, log *slog.Logger) error {
	header := settings.Env(podidentity.EnvToken)
	if header == "" {
		return fmt.Errorf("%s must be set to the header that the pod's containers send", podidentity.EnvToken)
	}
	source, err := c.source(ctx)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Address)
	if err != nil {
		return err
	}
	log.Info("listening", "address", listener.Addr().String())
	relay := New(header, source, log)
	server := &http.Server{Handler: relay, ReadTimeout: readTimeout, MaxHeaderBytes: maxHeaderBytes}
	// An idle connection would take the turn of one that has a request.
	server.SetKeepAlivesEnabled(false)

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running.Go(func() {
		relay.Run(ctx)
		_ = server.Close()
	})
	if err := server.Serve(netutil.LimitListener(listener, maxConnections)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Check waits until the relay listens. It is the sidecar's start-up probe, which the kubelet limits in time.
func Check(ctx context.Context, c *Config) error {
	for {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", c.Address)
		if err == nil {
			return conn.Close()
		}
		if !pause.For(ctx, checkEvery, nil) {
			return err
		}
	}
}
