package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/wait"
)

// fanOut measures what each agent's watch adds to the cost of writing an association.
func fanOut(ctx context.Context, b *bench) error {
	const watches, writes = 500, 100
	ctx, cancel := context.WithCancel(ctx)
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	perWrite := func() (time.Duration, error) {
		return cpuPerCall(b.APIServer, writes, 100*time.Millisecond, func(int) error {
			return b.Mirror(ctx, b.AWS.Associate("default", b.Name("app"), account))
		})
	}
	alone, err := perWrite()
	if err != nil {
		return err
	}
	before, err := b.APIServer.Memory(process.Resident)
	if err != nil {
		return err
	}
	path := fmt.Sprintf("/apis/%s/%s", association.APIVersion, association.MirroredResource().Plural)
	for range watches {
		// Each watch has a connection of its own, as each agent does.
		config := rest.CopyConfig(b.REST)
		config.Dial, config.Timeout = new(net.Dialer).DialContext, time.Hour
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return err
		}
		stream, err := client.RESTClient().Get().AbsPath(path).Param("watch", "true").Stream(ctx)
		if err != nil {
			return err
		}
		readers.Go(func() {
			defer stream.Close()
			_, _ = io.Copy(io.Discard, stream)
		})
	}
	if err := wait.Sleep(ctx, settle); err != nil {
		return err
	}
	watched, err := perWrite()
	after, memoryErr := b.APIServer.Memory(process.Resident)
	b.results.addTime(b.ours, "API server CPU per association write and agent", micros, (watched-alone)/watches)
	b.results.add(b.ours, "API server memory per connection with a watch", kibibytes, float64(after-before)/watches/1024)
	return errors.Join(err, memoryErr)
}
