// Command podcreds-agent gives the pods of one node their AWS credentials.
package main

import (
	"os"
	"runtime"
	"time"

	"podcreds.io/podcreds/agent"
	"podcreds.io/podcreds/internal/settings"
)

func main() {
	// A node's requests fit on one core many times over, and waking a second thread for each costs more than it does.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	os.Exit(settings.Execute(agent.Command(time.Now)))
}
