// Command podcreds-webhook wires pods for AWS credentials as they are admitted.
package main

import (
	"os"
	"runtime"

	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/webhook"
)

func main() {
	// One core answers thousands of reviews a second, and waking a second thread costs more than a review does.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	os.Exit(settings.Execute(webhook.Command()))
}
