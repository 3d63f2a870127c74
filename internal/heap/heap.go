// Package heap gives the memory of a burst back to the node. Left alone, the Go
// runtime keeps twice the live heap, and at least 4 MiB, for a load that may not come again for hours.
package heap

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	interval = 2 * time.Second
	// quiet is the most that an interval at rest allocates: a probe, a scrape and a few events.
	quiet = 256 << 10
	// least is the garbage that is worth a collection, in a small heap.
	least = 1 << 20
)

// Trim frees memory whenever the program comes to rest after some work, until ctx ends.
func Trim(ctx context.Context) {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	var before, trimmed uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(samples)
		allocated, live := samples[0].Value.Uint64(), samples[1].Value.Uint64()
		// A collection costs in proportion to the live heap, so the threshold grows with it.
		if allocated-before < quiet && allocated-trimmed > max(least, live/2) {
			// What a sync.Pool holds outlives one collection.
			runtime.GC()
			debug.FreeOSMemory()
			trimmed = allocated
		}
		before = allocated
	}
}
