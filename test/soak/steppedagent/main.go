// Command steppedagent is the agent with a wall clock that a test can step, for
// a test may not set the machine's. The clock is ahead by the duration in the
// file that CLOCK_FILE names.
package main

import (
	"os"
	"sync/atomic"
	"time"

	"podcreds.io/podcreds/agent"
	"podcreds.io/podcreds/internal/program"
)

func main() {
	var offset atomic.Int64
	read := func() {
		text, _ := os.ReadFile(os.Getenv("CLOCK_FILE")) // missing or half written, it changes nothing
		if d, err := time.ParseDuration(string(text)); err == nil {
			offset.Store(int64(d))
		}
	}
	read()
	go func() {
		for range time.Tick(50 * time.Millisecond) {
			read()
		}
	}()
	// Round drops the monotonic reading, which a real step would not move.
	now := func() time.Time { return time.Now().Round(0).Add(time.Duration(offset.Load())) }
	os.Exit(program.Execute(agent.Command(now)))
}
