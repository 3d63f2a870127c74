// Command podcreds-agent gives the pods of one node their AWS credentials.
package main

import (
	"os"
	"runtime/debug"
	"time"

	"podcreds.io/podcreds/agent"
	"podcreds.io/podcreds/internal/program"
)

func main() {
	program.OneThread()
	// Under a flood, collect garbage sooner and stay well inside the chart's limit of 128 MiB.
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(64 << 20)
	}
	// The live heap is about 2 MiB, so collections are cheap, and Go's default would keep twice that on every node.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}
	os.Exit(program.Execute(agent.Command(time.Now)))
}
